"""A real S3 server on loopback, a web server for a folder, and a proxy that spoils their replies."""

import contextlib
import hashlib
import hmac
import http.client
import json
import os
import subprocess
import tempfile
import threading
import time
import urllib.parse
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import servers
import tl

KEY_ID, SECRET, REGION = "tlkit-tests", "s3cr3t/of+the/tests", "eu-north-7"


def owns_port(pid, port):
    """Whether something listens there, and all that does is the process."""
    rows = [line.split() for name in ("tcp", "tcp6") for line in read_lines(f"/proc/net/{name}")[1:]]
    listeners = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")}
    own = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(str(descriptor.readlink()))
    return listeners and listeners <= own


def read_lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def signature_of(request, now, scope):
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class S3:
    """A client that signs by itself, and so shares nothing with tlkit."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}

    def signed(self, path, method="GET", **query):
        """The escaped path with its query, as a pre-signed address has them."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        query |= {"X-Amz-Algorithm": "AWS4-HMAC-SHA256", "X-Amz-Credential": f"{KEY_ID}/{scope}"}
        query |= {"X-Amz-Date": now, "X-Amz-Expires": "3600", "X-Amz-SignedHeaders": "host"}
        path = urllib.parse.quote(path)
        text = urllib.parse.urlencode(sorted(query.items()), quote_via=urllib.parse.quote)
        request = f"{method}\n{path}\n{text}\nhost:127.0.0.1:{self.port}\n\nhost\nUNSIGNED-PAYLOAD"
        return f"{path}?{text}&X-Amz-Signature={signature_of(request, now, scope)}"

    def call(self, method, path, body=None, **query):
        status, reply = servers.send(self.port, method, self.signed(path, method, **query), body)
        assert status < 300, reply

    def upload(self, source, path):
        """A file, or all in a folder, to /bucket/key."""
        source = Path(source)
        for file in source.rglob("*") if source.is_dir() else [source]:
            if file.is_file():
                self.call("PUT", str(Path(path) / file.relative_to(source)), file.read_bytes())

    def publish(self, bucket):
        """Lets anyone read the bucket's objects, but not list them."""
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        policy = {"Version": "2012-10-17", "Statement": [rule | {"Resource": f"arn:aws:s3:::{bucket}/*"}]}
        self.call("PUT", f"/{bucket}", json.dumps(policy), policy="")

    def temporary_keys(self):
        """An id, a secret and a token."""
        body = b"Action=AssumeRole&Version=2011-06-15"
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/{REGION}/sts/aws4_request"
        request = f"POST\n/\n\nhost:127.0.0.1:{self.port}\nx-amz-date:{now}\n\nhost;x-amz-date\n"
        signature = signature_of(request + hashlib.sha256(body).hexdigest(), now, scope)
        login = f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope},SignedHeaders=host;x-amz-date"
        login += f",Signature={signature}"
        headers = {
            "Authorization": login,
            "X-Amz-Date": now,
            "Content-Type": "application/x-www-form-urlencoded",
        }
        status, reply = servers.send(self.port, "POST", "/", body, headers)
        assert status == 200, reply
        root = ElementTree.fromstring(reply)
        return [
            root.findtext(f".//{{*}}{name}") for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
        ]


@contextlib.contextmanager
def minio():
    """It neither looks for updates nor calls home, and gets none of the environment."""
    port = servers.free_port()
    settings = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_SITE_REGION": REGION}
    settings |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    settings |= {"MINIO_SCANNER_SPEED": "slowest", "MINIO_CI_CD": "on"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [
            servers.BIN / "minio",
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{port}",
            f"{folder}/data",
        ]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=settings | {"HOME": folder})
        try:
            tl.wait_for(lambda: process.poll() is not None or owns_port(process.pid, port))
            log.seek(0)
            assert process.poll() is None, log.read()
            server = S3(port)
            tl.wait_for(lambda: time.sleep(0.05) or servers.send(port, "GET", server.signed("/"))[0] == 200)
            yield server
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def serving(handler, tls=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler, bind_and_activate=False)
    server.request_queue_size = 64
    server.handle_error = lambda *_: None  # tlkit hangs up on bodies that it has cached
    server.server_bind()
    server.server_activate()
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Folder(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def web_server(folder, tls=None):
    """Python's own, which has index pages, and knows neither ranges nor ETags."""
    return serving(partial(Folder, directory=os.path.abspath(folder)), tls)


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""
    sent: int | None = None  # the bytes of the body after which the connection breaks


class Proxy(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, upstream, decide, *arguments):
        self.upstream, self.decide = upstream, decide
        super().__init__(*arguments)

    def forward(self, without=()):
        """It keeps the Host, which is signed."""
        headers = {key: value for key, value in self.headers.items() if key not in without}
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
            connection.request(self.command, self.path, headers=headers)
            reply = connection.getresponse()
            kept = {key.title(): value for key, value in reply.getheaders()}
            for key in ("Transfer-Encoding", "Connection", *(["Content-Length"] * (self.command == "GET"))):
                kept.pop(key, None)
            return Reply(reply.status, kept, reply.read())

    def do_GET(self):
        reply = self.decide(self)
        self.close_connection = not reply or reply.sent is not None
        if reply:
            self.send_response_only(reply.status)
            for key, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                if value is not None:
                    self.send_header(key, value)
            self.end_headers()
            self.wfile.write(reply.body[: reply.sent])

    do_HEAD = do_GET  # for the peers of bench/object_stores.py

    def log_message(self, *_):
        pass


def proxy(url, decide, tls=None):
    """Yields its address. `decide` takes a Proxy, and returns a Reply, or None to hang up."""
    return serving(partial(Proxy, url.removeprefix("http://"), decide), tls)
