//! Requests to AWS are signed again at the door.

use prove::{ALLOWED, Lab, LabUser, Live};

use crate::{await_port, lab};

const ID: &str = concat!("AKIA", "DUMMY234567DUMMY");
const KEY: &str = "dummy/0123456789abcdefghijklmnopqrstuvwx";
const TOKEN: &str = "dummy-session-4f6a8c0e7f3a9c1e5b2d";
const ENDPOINT: &str = "https://allowed.test:9000";
const CLIENTS: &str = "import boto3, botocore.config
def client(name, **settings): return boto3.client(name, endpoint_url='https://allowed.test:9000', config=botocore.config.Config(signature_version='s3v4' if name == 's3' else 'v4', retries={'max_attempts': 0}, **settings))
";

fn serve(lab: &Lab, user: &LabUser) -> Live {
    user.write("~/server.py", include_str!("aws_server.py"));
    let certificate = lab.certificate_file("allowed.test");
    let server = user.start(&format!(
        "exec /usr/bin/python3 ~/server.py {} {ALLOWED} {KEY} ~/signed 2> /dev/null",
        certificate.display()
    ));
    await_port(user, 9000);
    server
}

/// Whether each signature was right, with the session's token and the kind of payload.
fn signed(user: &LabUser) -> String {
    user.outside("touch ~/signed; cat ~/signed; rm ~/signed")
}

fn lending(user: &LabUser, source: &str, more: &str) -> String {
    let credential = format!("kind = 'aws', from = {{ {source} }}, to = ['allowed.test:9000']");
    user.policy(&format!("network.allow = ['allowed.test:9000']\ncredentials.cloud = {{ {credential} }}\n{more}"))
}

fn from_variables(user: &mut LabUser, more: &str) -> String {
    for (name, value) in
        [("ACCESS_KEY_ID", ID), ("SECRET_ACCESS_KEY", KEY), ("SESSION_TOKEN", TOKEN), ("DEFAULT_REGION", "eu-west-1")]
    {
        user.set(&format!("AWS_{name}"), value);
    }
    lending(user, "aws_env = true", more)
}

fn boto(user: &LabUser, flags: &str, program: &str) -> prove::Done {
    user.write("calls.py", format!("{CLIENTS}{program}"));
    user.run(flags, "/usr/bin/python3 calls.py")
}

#[test]
fn boto3_and_the_aws_cli_work_with_stand_in_keys() {
    lab(|lab, user| {
        let (_server, flags) = (serve(lab, user), from_variables(user, ""));
        let calls = "import os; print(os.environ)
client('s3').put_object(Bucket='b', Key='a b/ü+%//../x=1.txt', Body=b'a' * 3000000, Metadata={'note': 'two  words'})
client('s3', s3={'payload_signing_enabled': True}).put_object(Bucket='b', Key='k', Body=b'hashed')
client('s3').put_object(Bucket='b', Key='k', Body=b'trailed', ChecksumAlgorithm='SHA256')
client('s3').list_objects_v2(Bucket='b', Prefix='a b+/ü')
client('lambda').invoke(FunctionName='arn:aws:lambda:eu-west-1:123456789012:function:f', Payload=b'{}')
print(client('sts').get_caller_identity()['UserId'])";
        let done = boto(user, &flags, calls);
        assert!(
            done.status == 0 && ![ID, KEY, TOKEN].iter().any(|secret| done.out.contains(secret)),
            "{}",
            done.errors
        );
        let kinds = ["UNSIGNED-", "hashed", "STREAMING", "hashed", "hashed", "hashed"];
        assert_eq!(signed(user), kinds.map(|kind| format!("True {TOKEN} {kind}")).join("\n"));

        user.inside(&flags, &format!("/usr/bin/aws --endpoint-url {ENDPOINT} s3 cp calls.py s3://b/calls.py"));
        assert!(signed(user).starts_with("True "));
        user.set("AWS_SECRET_ACCESS_KEY", KEY.replace('0', "1"));
        assert_eq!(boto(user, &flags, "client('s3').list_objects_v2(Bucket='b')").status, 1);
        assert!(signed(user).starts_with("False "));
    });
}

#[test]
fn signed_chunks_are_signed_again() {
    lab(|lab, user| {
        let (_server, flags) = (serve(lab, user), from_variables(user, ""));
        let chunk = |size: usize| format!("{size:x};chunk-signature={}\r\n{}\r\n", "0".repeat(64), "a".repeat(size));
        user.write("chunks", String::from_iter([65536; 40].into_iter().chain([10, 0]).map(chunk)));
        let authorization = "AWS4-HMAC-SHA256 Credential=A/20260101/eu-west-1/s3/aws4_request, SignedHeaders=host;x-amz-content-sha256, Signature=0";
        let headers = format!(
            "-H 'Authorization: {authorization}' -H 'x-amz-date: 20260101T000000Z' -H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD'"
        );
        assert_eq!(
            user.probe(&flags, &format!("{headers} -H 'Content-Encoding: aws-chunked' -T chunks {ENDPOINT}/b/k")),
            "200"
        );
        assert_eq!(signed(user), format!("True {TOKEN} STREAMING"));
    });
}

#[test]
fn a_presigned_link_and_a_call_for_new_keys_are_refused_with_the_reason() {
    lab(|lab, user| {
        let (_server, flags) = (serve(lab, user), from_variables(user, ""));
        let link = "client('s3').generate_presigned_url('get_object', {'Bucket': 'b', 'Key': 'k'})";
        for (program, why) in [
            (format!("import urllib.request; urllib.request.urlopen({link})"), "a presigned link"),
            ("client('sts').get_session_token()".into(), "GetSessionToken returns new keys"),
            ("client('iam').create_access_key()".into(), "CreateAccessKey returns new keys"),
            ("client('ecr').get_authorization_token()".into(), "GetAuthorizationToken returns new keys"),
        ] {
            assert_eq!((boto(user, &flags, &program).status, user.refusals().as_str()), (1, "credential-unavailable"));
            assert!(user.ok("log").contains(why) && signed(user).is_empty(), "{why}");
        }
        assert_eq!(boto(user, &flags, "client('sts').get_caller_identity()").status, 0);
    });
}

#[test]
fn a_profile_gives_its_region_and_its_keys_or_its_processs() {
    lab(|lab, user| {
        let _server = serve(lab, user);
        user.set("AWS_PROFILE", "kept");
        user.write(
            "~/.aws/credentials",
            format!("\u{feff}[kept]\r\naws_access_key_id = {ID}\r\nAWS_SECRET_ACCESS_KEY={KEY}\r\n"),
        );
        let profiles = "[profile kept]\nregion = eu-west-1\n[profile made]\nregion = eu-west-2\ncredential_process = sh /run/lab/home/keys.sh\n";
        user.write("~/.aws/config", profiles);
        let fields = format!(
            r#""Version":1,"AccessKeyId":"{ID}","SecretAccessKey":"{KEY}","SessionToken":"{TOKEN}-%s","Expiration":"%s""#
        );
        user.write(
            "~/keys.sh",
            format!(
                "echo >> ~/calls; printf '{{\n{fields}\n}}' $(wc -l < ~/calls) $(date -u -d '3 seconds' -Iseconds)"
            ),
        );
        let call = "s3 = client('s3'); print(s3.meta.region_name); s3.list_objects_v2(Bucket='b')";
        assert_eq!(boto(user, &lending(user, "aws_profile = 'kept'", ""), call).out.trim(), "eu-west-1");
        assert_eq!(signed(user), "True none hashed");
        let later = format!("import time; time.sleep(3); {call}");
        assert_eq!(boto(user, &lending(user, "aws_profile = 'made'", ""), &later).out.trim(), "eu-west-2");
        assert_eq!(signed(user), format!("True {TOKEN}-2 hashed"));
        user.run(&lending(user, "aws_profile = 'absent'", ""), "true")
            .fails(125, &["the AWS profile `absent` has no keys"]);
    });
}

#[test]
fn bedrock_is_a_models_endpoint() {
    lab(|lab, user| {
        let flags =
            from_variables(user, "models.endpoints = [{ url = 'https://allowed.test:9000', api = 'anthropic' }]");
        let _server = serve(lab, user);
        let call = format!(
            "curl -s --aws-sigv4 aws:amz:eu-west-1:bedrock -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
             --json '{{\"max_tokens\": 200, \"messages\": []}}' {ENDPOINT}/model/anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke"
        );
        user.inside(&flags, &call);
        assert_eq!(signed(user), format!("True {TOKEN} hashed"));
        let usage = user.ok("usage --json");
        assert!(usage.contains("claude-sonnet-4-5") && usage.contains("1000"), "{usage}");
    });
}
