"""Whatever a list shows of a job finds that job."""

from hypothesis import given
from hypothesis import strategies as st

from prefork.jobs import Queue, summary

values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 999) | st.text("aNo e'\"\\\n\xa0é(=%", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@given(args=st.lists(values, max_size=2), cc=values, ends=st.tuples(st.integers(0, 50), st.integers(1, 50)))
def test_any_stretch_of_a_call_finds_it(args, cc, ends):
    queue = Queue("inline://")
    queue.pause()
    job = queue.enqueue("send_mail", *args, cc=cc)
    assert job in queue.jobs(search=summary.call(job, 1000)[ends[0] :][: ends[1]])


def test_a_copied_call_or_result_finds_only_its_own_job(queue, mail, hand):
    ann, *_ = [mail.enqueue(name, cc=cc) for name, cc in (("ann", None), ("ann", "bob"), ("bob", None))]
    hand.complete('"sent as 42x"')
    for text in ("mail('ann', cc=None)", " 'ann',  cc=No…", '"sent as 42x"', '"ann"],{"cc":null'):
        assert list(queue.jobs(search=text)) == [ann]


def test_pages_of_such_a_search_meet_each_match_once(queue, mail):
    jobs = mail.enqueue_many(("ann", number % 2) for number in range(1300))
    assert list(queue.jobs(search="('ann', 1)")) == jobs[::-2]
