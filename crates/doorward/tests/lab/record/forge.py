"""Changes records and archives as a forger would. Each test runs a few lines after these."""

import base64
import glob
import hashlib
import json
import os
import re
import zipfile

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

HOME = os.environ["DOORWARD_HOME"]
LEDGER = HOME + "/ledger.jsonl"
STRANGER = Ed25519PrivateKey.from_private_bytes(b"s" * 32)


def the_record():
    (path,) = glob.glob(HOME + "/runs/*/record.jsonl")
    return path


def own_key():
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(open(HOME + "/signing.key").read()))


def public(key):
    return key.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw).hex().encode()


def sha256(data):
    return hashlib.sha256(data).hexdigest().encode()


def read(path):
    return open(path, "rb").read().splitlines()


def write(path, lines):
    open(path, "wb").write(b"".join(line + b"\n" for line in lines))


def without_refusal(lines):
    return [line for line in lines if b'"verdict":"deny"' not in line]


def rechained(lines, key=None):
    """With every number and link computed again, and given a key, every signature."""
    prev, done = b"0" * 64, []
    for seq, line in enumerate(lines):
        line = re.sub(rb'"prev":"\w+"', b'"prev":"%s"' % prev, re.sub(rb'"seq":\d+', b'"seq":%d' % seq, line, 1))
        if key and b'"signature"' in line:
            line = re.sub(rb'"key":"\w+"', b'"key":"%s"' % public(key), line[:-144])
            line += b',"signature":"%s"}' % key.sign(b"doorward/1\n" + line).hex().encode()
        prev = sha256(line)
        done.append(line)
    return done


def rewrite_all(key, change=without_refusal):
    """Changes the one record, and makes the ledger agree."""
    lines = rechained(change(read(the_record())), key)
    write(the_record(), lines)
    started, sealed = read(LEDGER)[:2]
    started = re.sub(rb'"head":"\w+"', b'"head":"%s"' % sha256(lines[1]), started)
    sealed = re.sub(rb'"lines":\d+,"head":"\w+"', b'"lines":%d,"head":"%s"' % (len(lines), sha256(lines[-1])), sealed)
    write(LEDGER, rechained([started, sealed], key))


def set_year(name, year):
    """Makes a run what it would be, had the clock been wrong while it ran."""
    ledger, key = read(LEDGER), own_key()
    (run,) = [line["run"] for line in map(json.loads, ledger) if line.get("name") == name]
    path = f"{HOME}/runs/{run}/record.jsonl"
    old = read(path)
    new = rechained([re.sub(rb'"time":"\d+', b'"time":"%d' % year, line) for line in old], key)
    write(path, new)
    for place, line in enumerate(ledger):
        if run.encode() in line:
            line = line.replace(sha256(old[1]), sha256(new[1])).replace(sha256(old[-1]), sha256(new[-1]))
            ledger[place] = re.sub(rb'"time":"\d+', b'"time":"%d' % year, line)
    write(LEDGER, rechained(ledger, key))


def repack(change):
    """Copies evidence.zip to changed.zip, through a function of its list of (name, data)."""
    with zipfile.ZipFile("evidence.zip") as old, zipfile.ZipFile("changed.zip", "w") as new:
        for name, data in change([(name, old.read(name)) for name in old.namelist()]):
            new.writestr(name, data)


def edited(members, wanted, change):
    return [(name, change(data) if name == wanted else data) for name, data in members]


def relisted(members, key=None):
    """With the manifest's digests computed again, and given a key, its signature."""
    envelope = json.loads(dict(members)["manifest.dsse.json"])
    statement = json.loads(base64.b64decode(envelope["payload"]))
    for subject in statement["subject"]:
        data = dict(members)[subject["name"]]
        subject.update(digest={"sha256": sha256(data).decode()}, annotations={"size": len(data)})
    payload = json.dumps(statement).encode()
    envelope["payload"] = base64.b64encode(payload).decode()
    if key:
        signature = key.sign(b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload))
        envelope["signatures"] = [{"keyid": public(key).decode(), "sig": base64.b64encode(signature).decode()}]
    return edited(members, "manifest.dsse.json", lambda _: json.dumps(envelope, separators=(",", ":")).encode())
