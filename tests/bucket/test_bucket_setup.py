"""Credentials, permissions, the lease, and what a mistake in any of them looks like."""

import datetime
import hashlib
import ipaddress
import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from drains.store import BUCKET, KEY_ID, SECRET, Minio
from fleet import MIB, ROOT, sluice, wait_until
from parked import fill_and_park, kill_all, park

SAMPLE = ROOT / "tests/worker/bucket/version-1"
DOCTOR = ("doctor", "--notice-source", "signal", "--grace", "60s")


def documented_policy(prefix):
    text = (ROOT / "docs/examples/bucket-policy.json").read_text()
    return json.loads(text.replace("BUCKET", BUCKET).replace("PREFIX", prefix))


def session_under(minio, policy):
    role = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "test"}
    sts = minio.client("sts")
    credentials = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    sts.close()
    return minio.env | {
        "AWS_ACCESS_KEY_ID": credentials["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": credentials["SecretAccessKey"],
        "AWS_SESSION_TOKEN": credentials["SessionToken"],
    }


def refusal(url, env, *flags):
    """Returns what a coordinator says as it fails to start. `doctor` must say the same."""
    result = sluice(
        "coordinator", "--listen", "127.0.0.1:0", "--park-url", url, *flags, env=env, status=1
    )
    assert result.stdout == ""
    cause = result.stderr.strip().removeprefix("sluice: ")
    doctor = sluice(
        *DOCTOR, "--coordinator", "127.0.0.1:9", "--park-url", url, *flags, env=env, status=1
    )
    assert re.search(rf"FAIL +bucket +{re.escape(cause[:60])}", doctor.stdout)
    assert SECRET not in result.stderr + doctor.stdout + doctor.stderr
    return cause


def test_the_documented_policy_is_enough(start_fleet, minio, prefix, segments):
    fleet = start_fleet(env=session_under(minio, documented_policy(prefix)))
    fleet.add_worker("a", 64)
    fleet.fill("a", 1, 30 * MIB)
    assert re.search(r"ok +bucket", fleet.run(*DOCTOR).stdout)
    park(fleet)
    fleet.add_worker("b", 64)
    wait_until(lambda: not segments())
    assert fleet.read_back() == fleet.stored


@pytest.mark.parametrize(
    "action",
    [
        "GetObject",
        "PutObject",
        "DeleteObject",
        "AbortMultipartUpload",
        "ListBucket",
        "ListBucketMultipartUploads",
    ],
)
def test_each_missing_permission_is_named(minio, prefix, url, action):
    policy = documented_policy(prefix)
    for statement in policy["Statement"]:
        statement["Action"] = [one for one in statement["Action"] if one != f"s3:{action}"]
    assert refusal(url, session_under(minio, policy)).endswith(f"lack the permission s3:{action}")
    assert minio.names(f"{prefix}/") + minio.unfinished_uploads(prefix) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "the credentials are wrong"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, "the credentials are wrong"),
        ({"AWS_ACCESS_KEY_ID": ""}, "there are no credentials"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "the store cannot be reached"),
        ({"SLUICE_CREDENTIALS_COMMAND": "echo no login >&2; exit 3"}, "exited with 3: no login"),
        ({"SLUICE_CREDENTIALS_COMMAND": f"echo KEY={SECRET}"}, "must print JSON"),
    ],
)
def test_a_mistake_is_named_at_the_start(minio, url, change, cause):
    assert cause in refusal(url, minio.env | change)


def test_a_missing_bucket_is_named_at_the_start(minio):
    assert "the bucket absent does not exist" in refusal("s3://absent/fleet", minio.env)


def test_a_url_in_the_wrong_place_is_named(minio, url):
    env = minio.env | {"AWS_ENDPOINT_URL": f"{minio.endpoint}/{BUCKET}"}
    assert "AWS_ENDPOINT_URL must not name the bucket" in refusal(url, env)
    for flags in (("--park-url", url), ("--park-dir", url, "--park-size", "1GB")):
        assert "to the coordinator" in sluice("worker", "--name", "a", *flags, status=2).stderr


def test_a_worker_without_access_says_so_and_is_not_counted_on(start_fleet, tmp_path):
    fleet = start_fleet()
    fleet.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    fleet.add_spot_worker("a", 8)
    fleet.fill("a", 2)
    assert "credentials are wrong" in wait_until(lambda: fleet.workers()["a"]["cannot_use_bucket"])
    assert "a cannot use the bucket" in fleet.run("status").stdout
    assert fleet.workers()["a"]["if_noticed_now"]["lost_bytes"] == 2 * MIB
    assert "credentials are wrong" in fleet.run(*DOCTOR, status=1).stdout


def test_credentials_are_refreshed_before_they_expire(start_fleet, proxy, minio, prefix, tmp_path):
    def issue(env):
        expires_at = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=4)
        (tmp_path / "new").write_text(
            json.dumps(
                {
                    "Version": 1,
                    "AccessKeyId": env["AWS_ACCESS_KEY_ID"],
                    "SecretAccessKey": env["AWS_SECRET_ACCESS_KEY"],
                    "SessionToken": env["AWS_SESSION_TOKEN"],
                    "Expiration": expires_at.isoformat(),
                }
            )
        )
        (tmp_path / "new").replace(tmp_path / "credentials")
        return expires_at.timestamp()

    first, second = (session_under(minio, documented_policy(prefix)) for _ in range(2))
    expires_at = issue(first)
    env = {"AWS_ENDPOINT_URL": proxy.endpoint, "SLUICE_LOG_LEVEL": "debug"}
    env["SLUICE_CREDENTIALS_COMMAND"] = f"cat '{tmp_path}/credentials'"
    fleet = start_fleet(env=env, stderr=subprocess.PIPE)
    fleet.add_worker("a", 8)
    fleet.fill("a", 2)
    issue(second)
    time.sleep(max(0, expires_at - time.time()))
    del proxy.requests[:]
    park(fleet)
    assert {one.headers["x-amz-security-token"] for one in proxy.requests} == {
        second["AWS_SESSION_TOKEN"]
    }
    fleet.coordinator.terminate()
    log = fleet.coordinator.stderr.read()
    assert not any(
        one[name] in log
        for one in (first, second)
        for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    )


def test_each_request_signs_the_hash_that_aws_demands(start_fleet, proxy):
    fleet = start_fleet(env=proxy.env)
    fill_and_park(fleet, 1, 30 * MIB, memory=64)
    assert {request.method for request in proxy.requests} == {"GET", "PUT", "POST", "DELETE"}
    for request in proxy.requests:
        assert "x-amz-content-sha256" in request.headers["authorization"]
        assert f"Credential={KEY_ID}/" in request.headers["authorization"]
        is_empty = request.headers.get("content-length", "0") == "0"
        assert (request.headers["x-amz-content-sha256"] == hashlib.sha256().hexdigest()) == is_empty


@pytest.fixture
def tls_minio(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=store")
    now = datetime.datetime.now(datetime.UTC)
    hour = datetime.timedelta(hours=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "public.crt").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "private.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    with Minio(tmp_path / "minio", certificates=tmp_path) as server:
        yield server


def test_tls_is_verified(start_fleet, tls_minio, url):
    assert "certificate" in refusal(url, tls_minio.env | {"AWS_CA_BUNDLE": ""})
    fleet = start_fleet(env=tls_minio.env)
    fill_and_park(fleet, 1, 30 * MIB, memory=64)
    assert fleet.read_back() == fleet.stored


def test_a_prefix_has_one_live_fleet(start_fleet, minio, url):
    first = start_fleet()
    second = sluice(
        "coordinator", "--listen", "127.0.0.1:0", "--park-url", url, env=minio.env, status=1
    )
    assert f"is in use by process {first.coordinator.pid}" in second.stderr
    assert "is in use" in sluice("purge", url, env=minio.env, status=1).stderr
    first.add_worker("a", 8)
    first.fill("a", 1)
    park(first)
    assert first.read_back() == first.stored


def test_one_of_several_takes_a_dead_fleets_prefix_over(start_fleet, url):
    dead = start_fleet()
    dead.coordinator.kill()
    rivals = [
        dead.spawn("coordinator", "--listen", "127.0.0.1:0", "--park-url", url) for _ in range(4)
    ]
    assert sum("listening" in rival.stdout.readline() for rival in rivals) == 1


def test_purge_deletes_all_of_sluices_and_nothing_else(start_fleet, minio, prefix, url):
    fleet = start_fleet()
    fill_and_park(fleet, 50, 1000, memory=8)
    fleet.run("rm", "a-0000")
    kill_all(fleet)
    unfinished = f"{prefix}/sluice-objects/{'0' * 16}-70"
    minio.s3.create_multipart_upload(Bucket=BUCKET, Key=unfinished)
    others = [f"{prefix}/notes.txt", f"{prefix}/sluice-objects/mine", f"{prefix}x/sluice-lease"]
    for name in (f"{unfinished}.upload", *others):
        minio.s3.put_object(Bucket=BUCKET, Key=name, Body=b"1")
    assert sluice("purge", f"{url}/", env=minio.env).stdout.startswith("deleted ")
    assert (minio.names(prefix), minio.unfinished_uploads(prefix)) == (others, [])


def test_format_1_opens(start_fleet, minio, prefix):
    for path in filter(Path.is_file, SAMPLE.rglob("*")):
        minio.s3.upload_file(str(path), BUCKET, f"{prefix}/{path.relative_to(SAMPLE)}")
    contents = {"empty": b"", "kept": b"parked bytes"}
    assert start_fleet().read_back() == {k: hashlib.sha256(v).digest() for k, v in contents.items()}
