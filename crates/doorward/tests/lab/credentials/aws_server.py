"""Checks each request's signature with botocore's own signer, as AWS would. It logs the outcome, and quotes the token."""

import hashlib
import http.server
import re
import ssl
import sys
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

certificate, address, secret, log = sys.argv[1:]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def is_authentic(self, body):
        key, scope, names, given = re.search(r"=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", self.headers["authorization"]).groups()
        _, region, service, _ = scope.split("/")
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials(key, secret), service, region)
        url = urlsplit(self.path)
        headers = {name: self.headers[name] for name in names.split(";")}
        request = AWSRequest(self.command, f"https://{self.headers['host']}{url.path}", headers, body, parse_qsl(url.query, True))
        request.context["timestamp"] = self.headers["x-amz-date"]
        stated = self.headers.get("x-amz-content-sha256", "")
        if len(stated) == 64 and stated != hashlib.sha256(body).hexdigest():
            return False
        if stated == "STREAMING-AWS4-HMAC-SHA256-PAYLOAD":
            previous = given
            for size, signature, data in re.findall(rb"(\w+);chunk-signature=(\w+)\r\n(\w*)", body):
                hashes = [hashlib.sha256(it).hexdigest() for it in (b"", data[: int(size, 16)])]
                previous = signer.signature("\n".join(["AWS4-HMAC-SHA256-PAYLOAD", self.headers["x-amz-date"], scope, previous, *hashes]), request)
                if previous != signature.decode():
                    return False
        return given == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

    def answer(self):
        body = self.body()
        is_authentic, token = self.is_authentic(body), self.headers.get("x-amz-security-token", "none")
        with open(log, "a") as file:
            print(is_authentic, token, self.headers.get("x-amz-content-sha256", "")[:9].strip("0123456789abcdef") or "hashed", file=file)
        text = b"<ListBucketResult/>" if "list-type" in self.path else b""
        if b"GetCallerIdentity" in body:
            text = f"<R><GetCallerIdentityResult><UserId>{token}</UserId></GetCallerIdentityResult></R>".encode()
        if self.path.startswith("/model/"):
            text = b'{"type": "message", "content": [], "usage": {"input_tokens": 1000, "output_tokens": 100}}'
        self.send_response(200 if is_authentic else 403)
        self.send_header("content-type", "application/json" if text.startswith(b"{") else "text/xml")
        self.send_header("content-length", len(text))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PUT = do_POST = answer


server, context = http.server.ThreadingHTTPServer((address, 9000), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
