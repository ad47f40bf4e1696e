"""Arguments and results of the types that annotations name."""

import enum
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, HttpUrl, RootModel, SecretStr

from prefork.jobs import InvalidJob, Queue

ID = UUID(int=7)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


@dataclass
class Line:
    price: Decimal
    due: "date | None" = None


@dataclass
class TaxedLine(Line):
    tax: int = 0


class Invoice(BaseModel):
    number: UUID = Field(alias="no")
    lines: list[Line] = []


class Reply(BaseModel):
    user_id: int = Field(0, serialization_alias="userId")
    token: str = Field(validation_alias="access_token")


class Login(BaseModel):
    password: SecretStr


class Row(TypedDict):
    id: UUID


def echo_of(hint):
    def echo(value):
        echo.got = value
        return value

    echo.__annotations__ = {"value": hint, "return": hint}
    return Queue("inline://").task(echo), echo


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (UUID, ID),
        ("UUID | None", ID),
        (UUID | None, None),
        (datetime, datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
        (datetime, datetime(2026, 1, 2)),
        (timedelta, timedelta(days=1, microseconds=5)),
        (Decimal, Decimal("1.10")),
        (Colour, Colour.RED),
        (Level, Level.HIGH),
        (bytes, b"\xff"),
        (set[int], {3, 1}),
        (Line, Line(Decimal("0.1"), date(2026, 1, 1))),
        (dict[UUID, list[Line]], {ID: [Line(Decimal(1))]}),
        (Row, {"id": ID}),
        (Invoice, Invoice(no=ID, lines=[Line(Decimal("2.50"))])),
        (list[Invoice], [Invoice(no=ID)]),
        (Reply, Reply(user_id=3, access_token="t")),
        (HttpUrl, HttpUrl("https://example.com/hook")),
    ],
    ids=str,
)
def test_a_value_reaches_the_task_and_comes_back_as_it_was(hint, value):
    task, function = echo_of(hint)
    for job in (task.enqueue(value), task.enqueue(value=value)):
        assert repr(job.wait()) == repr(function.got) == repr(value)
        assert json.dumps(job.details())


def test_the_json_form_of_a_value_will_do():
    assert echo_of(UUID)[0].enqueue(str(ID)).wait() == ID


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (UUID, "seven"),
        (UUID, 7),
        (Line, TaxedLine(Decimal(1))),
        (Login, Login(password="x")),
        (Invoice, {}),
        (str, ID),
    ],
    ids=str,
)
def test_what_would_not_arrive_as_it_is_is_refused_by_name(hint, value):
    with pytest.raises(InvalidJob, match="Argument 'value' of echo"):
        echo_of(hint)[0].enqueue(value)


def test_an_annotation_that_cannot_be_resolved_spoils_no_other():
    @Queue("inline://").task
    def visit(user: "OnlyForTypeCheckers", *days: date, **prices: Decimal) -> "AlsoUnknown":  # noqa: F821
        return [user, days[0].year, str(prices["tea"] * 2)]

    assert visit.enqueue(1, date(2026, 1, 1), tea=Decimal("1.10")).wait() == [1, 2026, "2.20"]


@dataclass(eq=False)
class Visit:
    at: datetime
    note: Any = None


class Diary(BaseModel):
    days: dict[str, list[datetime]]


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_the_hour_that_autumn_repeats_is_kept(fold):
    when = datetime(2026, 10, 25, 2, 30, fold=fold, tzinfo=ZoneInfo("Europe/Paris"))

    @Queue("inline://").task
    def meet(at: datetime, visit: Visit, diary: Diary):
        return [each.timestamp() for each in (at, visit.at, *diary.days["a"])]

    assert meet.enqueue(when, Visit(when), Diary(days={"a": [when]})).result == [when.timestamp()] * 3


def test_a_dataclass_that_cannot_be_compared_is_checked_by_its_fields():
    @Queue("inline://").task
    def meet(visits: dict[str, Visit], visit: Visit | None = None):
        return visits["a"].note

    when = datetime.now(UTC)
    assert meet.enqueue({"a": Visit(when, 1)}).result == 1
    with pytest.raises(InvalidJob, match="would not come back equal"):
        meet.enqueue({}, Visit(when, Decimal(1)))


class Tagged(BaseModel):
    tags: dict[str, list[set[int]]]


def test_a_set_in_a_model_makes_one_unique_key_in_whatever_order_it_holds_its_items(queue):
    @queue.task(unique=True)
    def tag(item: Tagged):
        pass

    one, other = (Tagged(tags={"a": [items]}) for items in ([0, 8], [8, 0]))
    assert one.model_dump_json() != other.model_dump_json()
    assert tag.enqueue(one) == tag.enqueue(other)


def test_a_result_that_contains_itself_fails_its_job_and_not_the_worker():
    @Queue("inline://").task
    def knot() -> list[Decimal]:
        result = []
        result.append(result)
        return result

    assert knot.enqueue().state == "failed"


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    tags: list[str] = Field(default_factory=list)


class Change(BaseModel):
    kind: Literal["change"] = "change"
    id: UUID = Field(default_factory=uuid4)
    patches: dict[str, RootModel[list[Patch]]]
    extra: Patch = Patch()


def test_a_partial_update_blanks_nothing_that_it_left_out():
    task, function = echo_of(Patch)
    for given in ({"name": "Ada"}, {"name": "Ada", "email": None}):
        job = task.enqueue(Patch(**given))
        assert function.got.model_dump(exclude_unset=True) == given
        assert job.status()["result"] == {"name": "Ada", "email": None, "tags": []}


def test_nested_fields_stay_unset_but_what_was_made_or_changed_is_stored():
    task, function = echo_of(Change)
    change = Change(patches={"a": [Patch(), Patch(name="Ada")]})
    change.patches["a"].root[0].tags.append("new")
    task.enqueue(change)
    assert function.got.model_dump(exclude_unset=True) == {
        "kind": "change",
        "id": change.id,
        "patches": {"a": [{"tags": ["new"]}, {"name": "Ada"}]},
    }
