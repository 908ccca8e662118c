"""An issuer of ID tokens. It writes the key set of the key that is named, or prints a token signed with it."""

import base64, hashlib, hmac, json, pathlib, sys, time
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa


def text(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


file = pathlib.Path.home() / f"{sys.argv[1]}.key"
if not file.exists():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*form))
key = serialization.load_pem_private_key(file.read_bytes(), None)
modulus = key.public_key().public_numbers().n.to_bytes(256, "big")
if len(sys.argv) == 2:
    print(json.dumps({"keys": [{"kty": "RSA", "kid": sys.argv[1], "use": "sig", "n": text(modulus), "e": "AQAB"}]}))
    sys.exit()

claims = {"iss": "https://allowed.test", "aud": "doorward", "sub": "repo:acme/app", "exp": int(time.time()) + 600}
claims.update(json.loads(sys.argv[2]))
header = {"alg": claims.pop("alg", "RS256"), "kid": claims.pop("kid", sys.argv[1])}
signed = ".".join(text(json.dumps({k: v for k, v in part.items() if v is not None}).encode()) for part in (header, claims))
signatures = {
    "RS256": key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()),
    "HS256": hmac.digest(modulus, signed.encode(), hashlib.sha256),
    "none": b"",
}
print(f"{signed}.{text(signatures[header['alg']])}")
