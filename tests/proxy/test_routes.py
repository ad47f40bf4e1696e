"""Routes: how they are spelled, and which one a request takes."""

import pytest

from prefork.config import sources
from prefork.config.routes import Route, Target
from prefork.errors import PreforkError
from prefork.http.errors import BadMessage
from prefork.proxy import routes
from tests.proxy.support import route


def from_file(tmp_path, text):
    (tmp_path / "prefork.toml").write_text(text)
    return routes.parse(sources.load({}, {}, str(tmp_path), command="proxy").route)


@pytest.mark.parametrize(
    "text",
    [
        '[[route]]\nhost = "A.test"\nprefix = "/api/"\nto = ["a:1", "b:2"]\nweights = [3, 1]\nstrip = true',
        '[[route]]\nmatch = "a.test/api"\nbackends = "a:1, b:2"\nweights = {"a:1" = 3}\nstrip-prefix = "/api"',
        '[route]\nhosts = ["a.test"]\npath = "/api"\nto = ["a:1", "a:1", "a:1", "http://b:2/"]\nstrip = true',
        '[route."a.test/api"]\nto = ["a:1", "b:2", "c:3"]\nweights = [3, 1, 0]\nstrip = true',
        'route = [{host = "a.test.", prefix = "/api", to = "a:1,b:2", weights = "3,1", strip = true}]',
        '[route]\n"a.test/api" = {to = {"a:1" = 3, "b:2" = 1}, strip = true}',
        '[route]\n"a.test/api" = {to = [{address = "a:1", weight = 3}, {address = "b:2"}], strip = true}',
        'route = "a.test/api = a:1, b:2 strip weights=3,1"',
    ],
)
def test_each_spelling_of_a_route_means_the_same(tmp_path, text):
    assert from_file(tmp_path, text) == [Route("a.test", "/api", True, Target("a:1,b:2", (3, 1)))]


def test_tables_and_text_mix_and_a_table_may_hold_many_routes(tmp_path):
    found = from_file(
        tmp_path,
        'route = ["/=web", {"/a" = "api", "bücher.test" = ["https://b"]}, {prefix="/c", to="c", strip=false, '
        'health={path="/up", interval="2s"}}, "/d=unix:/run/my app.sock"]',
    )
    assert found == [
        Route("", "", False, Target("web")),
        Route("", "/a", False, Target("api")),
        Route("xn--bcher-kva.test", "", False, Target("b:443", (1,), tls=True)),
        Route("", "/c", False, Target("c", health="/up", health_interval=2)),
        Route("", "/d", False, Target("unix:/run/my app.sock", (1,))),
    ]


@pytest.mark.parametrize(
    ("keys", "said"),
    {
        'prefix = "/"': "needs a service or backends",
        'to = "a"\nstirp = true': "Did you mean 'strip'",
        'to = "a"\nweights = [1]': "not with a service",
        'to = "a:1,b:2"\nweights = [1]': "needs 2 whole numbers",
        'to = "a:1,b:2"\nweights = [0.5, 0.5]': "whole numbers",
        'to = "a:1"\nweights = [0]': "not all 0",
        'to = "a:1"\nweights = {"b:2" = 1}': "names b:2",
        'to = "a:1"\nbackends = "b:2"': "given twice",
        'to = "http://a:1/v1"': "has no path",
        'to = "https://a,b:80"': "or none is",
        'to = "https://a"\nverify = false': "always verified",
        'to = "a:1"\nca = "x.pem"': "for https://",
        'to = "a"\nhealth = true': "such as /health",
        'to = "a"\nhealth = {path = "/", intreval = 1}': "Did you mean 'health_interval'",
        'to = "a"\nhost = "a.test:80"': "no scheme or port",
        'to = "a"\nhost = "https://a.test"': "no scheme or port",
        'to = "a"\nhost = "a.*.test"': "is not a host",
        'to = "a"\nprefix = "api"': "expected the form",
        'to = "a"\nprefix = "/api/*"': "no pattern",
        'to = "a"\nprefix = "/a/b"\nstrip = "/a"': "whole prefix",
    }.items(),
)
def test_a_mistake_in_a_table_is_named(tmp_path, keys, said):
    with pytest.raises(PreforkError, match=said):
        from_file(tmp_path, f"[[route]]\n{keys}")


@pytest.mark.parametrize(
    ("host", "path", "expected"),
    [
        ("a.test", "/", "exact"),
        ("A.Test.:8080", "/shared", "exact"),
        ("b.test", "/", "wild"),
        ("c.d.b.test:1", "/", "wild"),
        ("x.a.test", "/api", "deeper"),
        ("x.a.test", "/", "wild"),
        ("test", "/shared", "any"),
        ("atest", "/", 404),
        ("[::1]:80", "/", "six"),
        ("[::1]", "/", "six"),
        ("x.a.test", "/%61pi", 400),
    ],
)
def test_the_most_exact_host_that_has_the_path_wins(host, path, expected):
    table = routes.Routes(
        {("a.test", ""): "exact", ("*.test", ""): "wild", ("*.a.test", "/api"): "deeper",
         ("", "/shared"): "any", ("[::1]", ""): "six"}
    )  # fmt: skip
    try:
        found = table.find(host.encode(), path.encode())
    except BadMessage as error:
        found = error.status
    assert found == expected


def test_hosts_and_stripping_reach_the_right_backend_with_the_right_path(proxy, backend, write):
    api, web = backend(), backend()
    write(
        "prefork.toml",
        f'route = ["/={web.address}", {{match="*.test/café", to="{api.address}", strip=true}}]',
    )
    server = proxy()
    for path in ("", "/", "?a=/b", "/x/y?z"):
        server.ask(f"/caf%C3%A9{path}", headers={"Host": "a.test", "X-Forwarded-Prefix": "/forged"})
    assert [each.target for each in api.requests] == ["/", "/", "/?a=/b", "/x/y?z"]
    assert api.requests[0].headers.get_all("X-Forwarded-Prefix") == ["/caf%C3%A9"]
    assert server.ask("/caf%C3%A9", headers={"Host": "other"}).text == web.address


@pytest.mark.parametrize("flags", [(), ("--h2c",)])
def test_a_fragment_cannot_carry_a_path_past_the_routes(proxy, backend, flags):
    public = backend()
    server = proxy("--route", f"/public={public.address}", *flags)
    for path in ("/public/#/../../admin", "/public/?a=b#/../../admin"):
        server.ask(path)
    assert [each.target for each in public.requests] == ["/public/", "/public/?a=b"]


def test_a_backend_that_is_listed_again_gets_another_share(proxy, backend):
    heavy, light = backend(), backend()
    by_name = f"localhost:{heavy.port}"
    flag, listed = route(heavy, heavy, light)
    with proxy(flag, f"{listed},{by_name}", "--balance", "round-robin").connect() as client:
        for _ in range(40):
            client.ask()
    assert len(heavy.requests) == 30
