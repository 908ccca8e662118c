"""Verifies an evidence archive by docs/record.md alone: verify.py ARCHIVE PUBLIC_KEY_HEX.

Exits 0 if it is intact, 1 if it is broken and 3 if it is unsealed.
"""

import base64
import hashlib
import json
import re
import sys
import zipfile

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MANIFEST = "manifest.dsse.json"
ENVELOPE = (
    rb'\{"payloadType":"application/vnd\.in-toto\+json","payload":"([\w+/=]+)",'
    rb'"signatures":\[\{"keyid":"([0-9a-f]{64})","sig":"([\w+/=]+)"\}\]\}'
)


def need(holds, what):
    if not holds:
        sys.exit(f"broken: {what}")


def has_signed(key, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, message)
        return True
    except InvalidSignature:
        return False


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def check_record(record, key):
    *lines, rest = record.split(b"\n")
    need(len(lines) >= 2, "the record is too short")
    first, prev, sealed = json.loads(lines[0]), "0" * 64, False
    need((first["kind"], first["format"], json.loads(lines[1])["kind"]) == ("run.start", 1, "checkpoint"), "its start")
    for seq, line in enumerate(lines):
        fields = json.loads(line)
        need(not sealed and (fields["seq"], fields["run"], fields["prev"]) == (seq, first["run"], prev), f"line {seq + 1}")
        if fields["kind"] == "checkpoint":
            end = re.fullmatch(rb',"signature":"([0-9a-f]{128})"\}', line[-144:])
            need(end and fields["key"] == key, f"the key of line {seq + 1}")
            need(has_signed(key, bytes.fromhex(end[1].decode()), b"doorward/1\n" + line[:-144]), f"line {seq + 1}")
            sealed = fields.get("seal", False)
        prev = sha256(line)
    need(not (sealed and rest), "something follows the seal")
    return {"run": first["run"], "lines": len(lines), "head": prev, "sealed": sealed}


def check_archive(path, key):
    archive = zipfile.ZipFile(path)
    need(MANIFEST in archive.namelist(), "there is no manifest")
    envelope = re.fullmatch(ENVELOPE, archive.read(MANIFEST))
    need(envelope and envelope[2].decode() == key, "the envelope or its key")
    payload = base64.b64decode(envelope[1])
    signed = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload)
    need(has_signed(key, base64.b64decode(envelope[3]), signed), "the manifest's signature")
    statement = json.loads(payload)
    need(statement["_type"] == "https://in-toto.io/Statement/v1", "the statement's type")
    need(statement["predicateType"] == "urn:doorward:evidence:1", "the predicate's type")
    names = {MANIFEST, "record.jsonl", *(subject["name"] for subject in statement["subject"])}
    need(sorted(archive.namelist()) == sorted(names), "a member was added or is missing")
    for subject in statement["subject"]:
        data = archive.read(subject["name"])
        need((sha256(data), len(data)) == (subject["digest"]["sha256"], subject["annotations"]["size"]), subject["name"])
    found = check_record(archive.read("record.jsonl"), key)
    need(all(statement["predicate"][name] == value for name, value in found.items()), "it describes another record")
    return found["sealed"]


if __name__ == "__main__":
    sys.exit(0 if check_archive(*sys.argv[1:]) else 3)
