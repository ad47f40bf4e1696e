import pytest
import trustme


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """`secure(serve, APP, FLAGS)` starts a server over TLS. Its `authority` is the file that vouches for it."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")

    def secure(serve, app, *flags, **options):
        server = serve(app, "--certfile", folder / "site.pem", *flags, **options)
        server.authority = str(folder / "ca.pem")
        return server

    return secure
