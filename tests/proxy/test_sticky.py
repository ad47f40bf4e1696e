"""--sticky under the proxy."""

from collections import Counter

from prefork.http.head import Head, layouts
from prefork.proxy.sticky import Sticky
from tests.proxy.support import route

HEAD = Head(b"", "GET", b"/", b"/", b"", "1.1", layouts[()], [])


def test_clients_spread_by_weight_and_only_those_of_a_place_that_leaves_move():
    weights, clients = {"a": 2, "b": 1, "c": 1}, [f"10.0.{n // 256}.{n % 256}" for n in range(2000)]

    def homes(names):
        places = {name.encode(): name for name in names}
        return [Sticky("client").find(HEAD, client, places, weights.get) for client in clients]

    before, after = homes("abc"), homes("ba")
    assert all(abs(count - 500 * weights[name]) < 80 for name, count in Counter(before).items())
    assert all(old in (new, "c") for old, new in zip(before, after, strict=True))


def test_a_client_keeps_its_backend_through_a_reload_and_has_one_other_when_that_dies(proxy, backend):
    backends = {each.address: each for each in (backend(), backend(), backend())}
    server = proxy(
        *route(*backends.values()), "--sticky", "client", "--trusted-proxy", "127.0.0.1", workers=2
    )

    def homes():
        return [server.ask(headers={"X-Forwarded-For": f"192.0.2.{n}"}).text for n in range(30)]

    first = homes()
    assert len({*first}) > 1
    assert server.reload()
    assert homes() == first
    backends[first[0]].close()
    second = homes()
    assert homes() == second
    assert all((old == new) != (old == first[0]) for old, new in zip(first, second, strict=True))


def test_a_cookie_holds_its_visitor_as_backends_join_and_is_replaced_when_its_own_dies(proxy, backend, write):
    backends = {each.address: each for each in (backend(), backend())}
    write("prefork.toml", f'route = "/={",".join(backends)}"')
    server = proxy("--sticky", "cookie", workers=2)
    welcome = server.ask(headers={"Cookie": "a=b"})
    cookie, _, attributes = welcome.headers["Set-Cookie"].partition(";")
    assert "HttpOnly" in attributes
    write("prefork.toml", f'route = "/={backend().address},{",".join(backends)}"')
    assert server.reload()
    visits = [server.ask(headers={"Cookie": f"a=b; {cookie}"}) for _ in range(12)]
    assert {(each.text, each.headers["Set-Cookie"]) for each in visits} == {(welcome.text, None)}
    backends[welcome.text].close()
    moved = server.ask(headers={"Cookie": cookie})
    cookie = moved.headers["Set-Cookie"].partition(";")[0]
    assert {server.ask(headers={"Cookie": cookie}).text for _ in range(12)} == {moved.text} != {welcome.text}
