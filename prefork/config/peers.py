"""What the options of gunicorn and uvicorn mean here. Each that is not a setting of ours has one of three fates:

    translated    it becomes settings that do the same
    needless      it is accepted, and the log says why it does nothing
    refused       ignoring it would change what the server does, so the error names the way to the same end

An option is known by its flag, with underscores, or by its name in gunicorn.conf.py or `uvicorn.run`.
"""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from prefork.config.settings import DECLARATIONS
from prefork.errors import PreforkError

SHORT_FLAGS = {
    "-k": "worker_class",
    "-D": "daemon",
    "-e": "env",
    "-m": "umask",
    "-n": "name",
    "-R": "enable_stdio_inheritance",
}
# The flags that take no value. --no-X is X, given as false.
SWITCHES = {
    "capture_output", "date_header", "disable_redirect_access_to_syslog", "do_handshake_on_connect",
    "enable_stdio_inheritance", "factory", "http2", "initgroups", "no_control_socket", "no_sendfile",
    "permit_unconventional_http_method", "proxy_headers", "reset_contextvars", "server_header",
    "suppress_ragged_eofs", "use_colors",
}  # fmt: skip


class Refusal(Exception):
    """An option has no translation. The message says what to do in its place."""


class Translation(NamedTuple):
    settings: Mapping[str, object] = {}
    remark: str = ""  # why the option is needless


def _each(groups: Mapping[str, str]) -> dict[str, str]:
    return {name: meaning for names, meaning in groups.items() for name in names.split()}


RENAMED = _each({
    "wsgi_app": "app",
    "asgi_lifespan": "lifespan",
    "control_socket": "control",
    "forwarded_allow_ips": "trusted_proxy",
    "keepalive timeout_keep_alive": "keep_alive",
    "limit_max_requests": "max_requests",
    "loglevel": "log_level",
    "pidfile": "pid",
    "preload_app": "preload",
    "reload_dirs": "reload_dir",
    "reload_excludes": "reload_exclude",
    "reload_extra_file reload_extra_files reload_includes": "reload_include",
    "ssl_certfile": "certfile",
    "ssl_keyfile": "keyfile",
    "timeout_graceful_shutdown": "graceful_timeout",
    "timeout_lame_duck": "drain_delay",
    "websocket_max_message_size": "ws_max_size",
    "ws_per_message_deflate": "ws_compression",
})  # fmt: skip

NEEDLESS = _each({
    "backlog worker_connections": "the kernel's largest backlog is used, and --max-queue bounds what waits.",
    "max_requests_jitter limit_max_requests_jitter": "workers are recycled one at a time, replacement first.",
    "limit_request_line limit_request_fields limit_request_field_size h11_max_incomplete_event_size":
        "a request's whole head has one limit, of 64 KB.",
    "http2 http_protocols": "with --certfile, HTTP/2 is always offered.",
    "worker_tmp_dir": "workers show life through shared memory.",
    "timeout_worker_healthcheck": "--timeout finds a worker that hangs.",
    "limit_connection_max_age": "an open connection moves between workers, and --keep-alive closes an idle one.",
    "http http_parser ws": "the protocols are always parsed by httptools and websockets.",
    "ws_max_queue": "a WebSocket is read no faster than the app takes its messages.",
    "ws_ping_timeout": "a pong must come within --ws-ping-interval.",
    "asgi_disconnect_grace_period": "an app is told that its client has left, and is not cancelled for it.",
    "reset_contextvars": "each async request has a context of its own.",
    "reload_delay reload_engine": "--reload waits for events. WATCHFILES_FORCE_POLLING=1 makes it poll.",
    "capture_output enable_stdio_inheritance": "workers share the master's standard output and error.",
    "disable_redirect_access_to_syslog": "nothing is sent to syslog.",
    "use_colors": "the log is coloured on a terminal, unless NO_COLOR is set.",
    "server_header": "no Server header is added.",
    "date_header": "Date is added unless the app sets it.",
    "name proc_name default_proc_name": "the master's title names the app.",
    "initgroups": "--user brings that user's groups.",
    "sendfile no_sendfile": "the server chooses how to send each file.",
    "permit_unconventional_http_method": "any valid method reaches the app.",
    "do_handshake_on_connect suppress_ragged_eofs": "no TLS handshake or closure holds up a worker.",
    "no_control_socket control_socket_disable control_socket_mode":
        "only the master's user and root can use the control socket, and by default it is no file.",
})  # fmt: skip

REFUSED = _each({
    "umask": "For a Unix socket, use --socket-mode 660. For the app's own files, run `umask` before the command.",
    "env raw_env": "Put the variables in a file and name it with --env-file, or set them before the command.",
    "pythonpath": "Set PYTHONPATH before the command, or run from there with --chdir.",
    "tmp_upload_dir": "Set TMPDIR before the command.",
    "daemon": "Run it under systemd or in a container. --pid writes the master's pid.",
    "reuse_port": "--workers share one socket, and `prefork reload` changes the code without closing it.",
    "limit_concurrency": "--max-queue bounds the requests that wait for a worker, and the excess gets 503.",
    "access_logformat access_log_format": "Use --access-log with --log-format json or --access-log-field NAME.",
    "log_config log_config_json logconfig logconfig_dict logconfig_json logger_class":
        "Use --log-format json, or configure the loggers 'prefork' and 'prefork.access' when the app is imported.",
    "log_syslog log_syslog_to log_syslog_prefix log_syslog_facility syslog syslog_addr syslog_prefix syslog_facility":
        "The log goes to standard error. Leave it to systemd, or pipe it to `logger`.",
    "statsd_host statsd_prefix dogstatsd_tags enable_backlog_metric": "--admin HOST:PORT serves Prometheus metrics.",
    "check_config print_config": "Settings are checked at each start and reload, and --reload-check tests the app.",
    "spew": "To see where a worker hangs, lower --timeout: its stack is logged.",
    "paste paster paste_global raw_paste_global_conf":
        "Call paste.deploy.loadapp in a module of your own, and serve that as MODULE:NAME.",
    "header headers": "Add headers with middleware.",
    "header_map": "Use --allow-header NAME for each header that has an underscore.",
    "forwarder_headers": "Use --root-path for SCRIPT_NAME, and --allow-header NAME for others.",
    "secure_scheme_headers": "X-Forwarded-Proto gives the scheme, when it comes from a --trusted-proxy.",
    "permit_obsolete_folding strip_header_spaces permit_unconventional_http_version casefold_http_method":
        "Such requests are not valid HTTP. Have a proxy in front mend them.",
    "protocol uwsgi_allow_from uwsgi_allow_ips": "Only HTTP is spoken. In nginx, change uwsgi_pass to proxy_pass.",
    "proxy_allow_from proxy_allow_ips": "--proxy-protocol believes each --trusted-proxy.",
    "http2_max_concurrent_streams http2_initial_window_size http2_max_frame_size http2_max_header_list_size":
        "The limits of HTTP/2 are fixed. Drop the option.",
    "cert_reqs ca_certs ssl_cert_reqs ssl_ca_certs":
        "Name the authorities with --client-ca, and add --client-cert optional if a client need show nothing.",
    "ssl_version ciphers ssl_ciphers ssl_context ssl_context_factory":
        "--certfile serves TLS 1.2 and 1.3 with modern ciphers only. For others, put a proxy in front.",
    "ssl_keyfile_password": "Give --keyfile a decrypted key. With --user, only root need be able to read it.",
    "dirty_app dirty_apps dirty_workers dirty_timeout dirty_threads dirty_graceful_timeout on_dirty_starting "
    "dirty_post_fork dirty_worker_init dirty_worker_exit": "Make the long work a task, and run it with --jobs.",
    "post_fork post_worker_init": "Define on_worker_start(worker) in a module, and name that with --hooks.",
    "worker_exit worker_int": "Define on_worker_stop(worker) in a module, and name that with --hooks.",
    "child_exit worker_abort": "Define on_worker_exit(worker) in a module, and name that with --hooks.",
    "on_starting when_ready on_reload pre_fork pre_exec nworkers_changed on_exit":
        "Start the server from a program, and listen to the events of prefork.Cluster.",
    "pre_request post_request": "Wrap the app in middleware.",
})  # fmt: skip


def _worker_class(kind: object) -> Translation:
    if any(word in str(kind).lower() for word in ("gevent", "eventlet")):
        raise Refusal("For a WSGI app that waits on I/O, use --threads N.")
    if any(word in str(kind).lower() for word in ("sync", "thread", "asgi", "uvicorn")):
        return Translation(remark="the kind of app is detected, and --interface overrides that.")
    raise Refusal("Any WSGI or ASGI app is served with no worker class; --interface names its kind.")


def _event_loop(kind: object) -> Translation:
    if kind not in ("auto", "uvloop"):
        raise Refusal("An async app always runs on uvloop. Drop the option.")
    return Translation()


def _access_log_file(file: object) -> Translation:
    if file not in ("-", "/dev/stdout", "/dev/stderr"):
        raise Refusal("--access-log writes to standard error. Redirect that, as in 2>>access.log.")
    return Translation({"access_log": True})


def _error_log_file(file: object) -> Translation:
    if file not in ("-", "/dev/stderr"):
        raise Refusal("The log goes to standard error. Redirect that, as in 2>>error.log.")
    return Translation()


def _only_as_flag(advice: str) -> Callable[[object], Translation]:
    """For the options that `adopt` deals with itself."""

    def refuse(_value: object) -> Translation:
        raise Refusal(advice)

    return refuse


_BY_VALUE: dict[str, Callable[[Any], Translation]] = {
    "uds": lambda path: Translation({"bind": f"unix:{path}"}),
    "fd": lambda number: Translation({"bind": f"fd:{number}"}),
    "proxy_headers": lambda trusted: Translation({} if trusted else {"trusted_proxy": "none"}),
    "app_dir": _only_as_flag("Use chdir, or set PYTHONPATH before the command."),
    "factory": _only_as_flag("Name the app as 'MODULE:FACTORY()'."),
    "http2_cleartext": lambda how: Translation({"h2c": str(how).lower() not in ("off", "false")}),
    "worker_class": _worker_class,
    **dict.fromkeys(("loop", "asgi_loop"), _event_loop),
    **dict.fromkeys(("access_logfile", "accesslog"), _access_log_file),
    **dict.fromkeys(("error_logfile", "log_file", "errorlog"), _error_log_file),
}

KNOWN = (RENAMED.keys() | NEEDLESS.keys() | REFUSED.keys() | _BY_VALUE.keys()) - DECLARATIONS.keys()


def adopt(options: Mapping[str, object], spell: Callable[[str], str]) -> tuple[dict[str, object], list[str]]:
    """Flags or keywords with the peers' among them turned into ours, and what the log should say of that."""
    given = {name: value for name, value in options.items() if value is not None}
    # These two say how to find the app, which a settings file says by its `app` and `chdir`.
    if given.pop("factory", False) and "app" in given:
        given["app"] = f"{given['app']}()"
    if directory := given.pop("app_dir", None):
        sys.path.insert(
            0, os.path.abspath(str(directory))
        )  # Workers get what the master's program has added.
    if given.keys() & {"uds", "fd"}:  # As under uvicorn, these come before a host and port.
        given = {name: value for name, value in given.items() if name not in ("host", "port")}
    remarks = []
    for name in [each for each in given if each in KNOWN]:
        try:
            settings, remark = translate(name, given.pop(name))
        except Refusal as refusal:
            raise PreforkError(f"{spell(name)} is not an option of prefork. {refusal}") from None
        for ours in settings.keys() & given.keys():
            raise PreforkError(f"{spell(name)} sets {spell(ours)}, which is given too. Keep one.")
        given |= settings
        remarks += [f"{spell(name)} is not needed: {remark}"] if remark else []
    return given, remarks


def translate(name: str, value: object) -> Translation:
    """The fate of one option in KNOWN. Raises Refusal."""
    if name in RENAMED:
        return Translation({RENAMED[name]: value})
    if name in NEEDLESS:
        return Translation(remark=NEEDLESS[name])
    if name in REFUSED:
        if not value:  # It is turned off, or empty.
            return Translation()
        raise Refusal(REFUSED[name])
    return _BY_VALUE[name](value)
