//! A run as a trace, read by OpenTelemetry's own decoders, and as a job's summary.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use prove::{Lab, LabUser, Request, eventually, reply};

use super::witnesses::delivery_state;
use super::{WORK, last_id};
use crate::{ALLOW, lab};

const COLLECTOR: &str = "https://neighbour.test";

fn exports(lab: &Lab) -> Vec<Request> {
    lab.requests().into_iter().filter(|request| request.target.ends_with("/v1/traces")).collect()
}

fn decoded(user: &LabUser, export: &Request) -> ResourceSpans {
    let mut body = export.body.clone();
    if export.header("content-encoding").as_deref() == Some("gzip") {
        user.write("~/body.gz", &body);
        user.outside("gunzip -f ~/body.gz");
        body = std::fs::read(user.path("~/body")).unwrap();
    }
    let mut request: ExportTraceServiceRequest = match export.header("content-type").unwrap().as_str() {
        "application/x-protobuf" => Message::decode(&body[..]).unwrap(),
        other => serde_json::from_slice(&body).ok().filter(|_| other == "application/json").unwrap(),
    };
    request.resource_spans.remove(0)
}

fn spans(user: &LabUser, exports: &[Request]) -> Vec<Span> {
    exports.iter().flat_map(|export| decoded(user, export).scope_spans.remove(0).spans).collect()
}

fn attribute(all: &[KeyValue], key: &str) -> Value {
    all.iter().find(|pair| pair.key == key).unwrap().value.clone().unwrap().value.unwrap()
}

fn text(value: &str) -> Value {
    Value::StringValue(value.into())
}

#[test]
fn a_call_to_a_model_is_a_span_by_the_conventions_for_generative_ai() {
    lab(|lab, user| {
        crate::models::serve_models(lab);
        user.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{COLLECTOR}/base"));
        user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        for protocol in ["http/protobuf", "http/json"] {
            user.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
            lab.forget();
            user.probe(&user.policy(crate::models::POLICY), &crate::models::call());
            let spans = spans(user, &exports(lab));
            let [call, request] = ["chat lab-model", "request allowed.test"]
                .map(|name| spans.iter().find(|span| span.name == name).unwrap());
            assert_eq!(call.parent_span_id, request.span_id);
            let keys =
                ["gen_ai.provider.name", "gen_ai.request.model", "gen_ai.usage.input_tokens", "doorward.cost_usd"];
            assert_eq!(
                keys.map(|key| attribute(&call.attributes, key)),
                [text("anthropic"), text("lab-model"), Value::IntValue(1000), Value::DoubleValue(0.02)]
            );
        }

        lab.forget();
        let flags = user.policy(&crate::models::POLICY.replace("allowed.test/v1", "allowed.test"));
        user.probe(&flags, "--json '{}' https://allowed.test/model/lab-model/converse");
        let call = spans(user, &exports(lab)).into_iter().find(|span| span.name == "chat lab-model").unwrap();
        assert_eq!(attribute(&call.attributes, "gen_ai.provider.name"), text("aws.bedrock"));
    });
}

#[test]
fn a_run_is_a_trace_with_its_decisions_in_either_encoding() {
    lab(|lab, user| {
        user.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{COLLECTOR}/base/"));
        user.set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=dummy%20header");
        user.set("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses,stage=lab");
        user.set("OTEL_SERVICE_NAME", "agents");
        user.set("TRACEPARENT", format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
        for (protocol, compression) in [("http/protobuf", "none"), ("http/json", "gzip")] {
            user.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
            user.set("OTEL_EXPORTER_OTLP_COMPRESSION", compression);
            user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
            lab.forget();
            let done = user.run(
                "-q --allow 'GET allowed.test/**' --label team=a",
                &format!("env | grep -c dummy; {WORK}; exit 4"),
            );
            assert_eq!((done.status, done.errors.as_str(), done.out.lines().next()), (4, "", Some("0")));
            let (export, spans) = (&exports(lab)[0], spans(user, &exports(lab)));
            assert_eq!(
                (export.target.as_str(), export.header("x-team").unwrap().as_str()),
                ("/base/v1/traces", "dummy header")
            );
            let resource = decoded(user, export).resource.unwrap().attributes;
            assert_eq!(
                [attribute(&resource, "service.name"), attribute(&resource, "stage")],
                [text("agents"), text("lab")]
            );

            let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
            let [run, allowed, request, refused] =
                ["doorward run", "connect allowed.test", "request allowed.test", "connect denied.test"].map(named);
            assert!(spans.iter().all(|span| span.trace_id == [0xab; 16]) && run.parent_span_id == [0xcd; 8]);
            assert_eq!(
                [&allowed.parent_span_id, &refused.parent_span_id, &request.parent_span_id],
                [&run.span_id, &run.span_id, &allowed.span_id]
            );
            assert!(
                run.start_time_unix_nano < allowed.start_time_unix_nano
                    && allowed.start_time_unix_nano < allowed.end_time_unix_nano
            );
            assert_eq!(
                ["doorward.run", "doorward.labels.team", "process.exit.code"]
                    .map(|key| attribute(&run.attributes, key)),
                [text(&last_id(user)), text("a"), Value::IntValue(4)]
            );
            assert_eq!(
                ["doorward.verdict", "server.port", "doorward.enforced"].map(|key| attribute(&refused.attributes, key)),
                [text("deny"), Value::IntValue(443), Value::BoolValue(true)]
            );
            let status = |span: &Span| span.status.clone().map(|status| (status.code, status.message)).unwrap();
            assert_eq!([status(refused), status(allowed)], [(2, "not-listed".into()), (0, String::new())]);
        }
        assert_eq!(user.execute("grep -rl 'dummy.*header' $DOORWARD_HOME").out, "");
    });
}

#[test]
fn spans_wait_in_the_record_while_the_collector_is_away() {
    lab(|lab, user| {
        // `None` while it is away.
        let taken = Arc::new(Mutex::new(None::<Vec<Request>>));
        let collector = taken.clone();
        lab.route("/v1/traces", move |export, stream| {
            let took = collector.lock().unwrap().as_mut().map(|taken| taken.push(export.clone()));
            reply(stream, if took.is_some() { 200 } else { 503 }, "", b"")
        });
        user.set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{COLLECTOR}/v1/traces"));
        user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        let mut live = user.shell(ALLOW);
        eventually(|| delivery_state(user) == "failed");
        live.ask("curl -s 'http://allowed.test/[1-600]' > /dev/null");
        *taken.lock().unwrap() = Some(Vec::new());
        eventually(|| delivery_state(user) == "working");
        assert_eq!(live.finish(), 0);
        let spans = spans(user, &taken.lock().unwrap().take().unwrap());
        assert_eq!(spans.iter().filter(|span| span.name == "request allowed.test").count(), 600);
        assert_eq!(user.records("delivery")[0]["error"], "it answered with status 503");
    });
}

#[test]
fn only_the_statuses_that_otlp_names_are_retried_and_not_before_the_collector_allows() {
    lab(|lab, user| {
        user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        let in_a_century = "Retry-After: Fri, 01 Jan 2140 00:00:00 GMT\r\n";
        let retried = [429, 502, 503, 504].map(|status| (status, "Retry-After: 1\r\n", 2, ""));
        let others = [
            (408, "Retry-After: 1\r\n", 1, "spans were lost: it answered with status 408"),
            (500, "", 1, "spans were lost: it answered with status 500"),
            (429, "Retry-After: 3000\r\n", 1, "failed: it answered with status 429"),
            (503, in_a_century, 1, "failed: it answered with status 503"),
        ];
        for (case, (status, headers, times, words)) in retried.into_iter().chain(others).enumerate() {
            let is_first = AtomicBool::new(true);
            lab.route(&format!("/case-{case}"), move |_, stream| {
                reply(stream, if is_first.swap(false, Relaxed) { status } else { 200 }, headers, b"")
            });
            user.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{COLLECTOR}/case-{case}"));
            lab.forget();
            // The run lasts until the first answer is in its record, so that the end makes a further attempt.
            let mut live = user.start("exec doorward run -q -- cat 2> ~/errors");
            eventually(|| !exports(lab).is_empty() && !user.records("delivery").is_empty());
            assert_eq!(live.finish(), 0);
            let policies = spans(user, &exports(lab)).iter().filter(|span| span.name == "policy").count();
            let errors = user.read("~/errors").unwrap();
            assert!(policies == times && errors.contains(words), "{status}: sent {policies} times: {errors}");
        }
    });
}

#[test]
fn a_failure_of_telemetry_is_recorded_and_said_and_changes_no_status() {
    lab(|lab, user| {
        lab.route("/refusing", |_, stream| reply(stream, 401, "", b""));
        let partial_success = Some(ExportTracePartialSuccess { rejected_spans: 1, error_message: "too old".into() });
        let answer = ExportTraceServiceResponse { partial_success }.encode_to_vec();
        lab.route("/picky", move |_, stream| reply(stream, 200, "", &answer));
        for (variables, why) in [
            ("ENDPOINT=http://neighbour.test:4318", "refused"),
            ("ENDPOINT=https://uncertified.test", "certificate"),
            ("ENDPOINT=https://neighbour.test/refusing", "spans were lost: it answered with status 401"),
            ("ENDPOINT=https://neighbour.test/picky", "spans were lost: it rejected them"),
            ("ENDPOINT=neighbour.test:4317", "is not an HTTP or HTTPS URL"),
            (
                "ENDPOINT=https://neighbour.test OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                "speaks only `http/protobuf` and `http/json`",
            ),
            ("ENDPOINT=https://neighbour.test OTEL_EXPORTER_OTLP_HEADERS=dummy-bare", "KEY=VALUE"),
            ("ENDPOINT=https://neighbour.test OTEL_EXPORTER_OTLP_CERTIFICATE=own.pem", "a file that the run can write"),
        ] {
            let command = "OTEL_EXPORTER_OTLP_TIMEOUT=60000 doorward run -q -- sh -c 'exit 9'";
            user.execute(&format!("OTEL_EXPORTER_OTLP_{variables} {command}")).fails(9, &["telemetry to", why]);
            assert!(user.records("delivery")[0]["error"].as_str().unwrap().contains(why), "{variables}");
        }
        assert!(user.ok("verify").contains("8 intact"));

        // A collector whose authority the machine does not trust works once that is named.
        user.outside("cp /run/lab/authority.pem ~/own.pem; openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other > /run/lab/authority.pem");
        user.set("OTEL_EXPORTER_OTLP_ENDPOINT", COLLECTOR);
        user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        user.run("", "true").fails(0, &["certificate"]);
        user.set("OTEL_EXPORTER_OTLP_CERTIFICATE", user.path("~/own.pem").display().to_string());
        assert_eq!(user.run("", "true").errors, "");
    });
}

#[test]
fn a_policy_names_a_collector_but_gets_only_its_own_users_headers() {
    lab(|lab, user| {
        let sent = |user: &LabUser, flags: &str| {
            lab.forget();
            let errors = user.run(flags, "true").errors;
            (exports(lab).first().map(|export| export.header("x-team").is_some()), errors)
        };
        let policy = format!("telemetry = {{ endpoint = '{COLLECTOR}', protocol = 'http/json' }}");
        user.set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=dummy-header");
        assert_eq!(sent(user, ""), (None, String::new()));
        let (has_header, errors) = sent(user, &user.policy(&policy));
        assert!(has_header == Some(false) && errors.contains("headers are not sent"), "{errors}");
        assert!(
            spans(user, &exports(lab)).iter().any(|span| span.name == "doorward run" && span.parent_span_id.is_empty())
        );
        user.write("~/doorward/policy.toml", &policy);
        assert_eq!(sent(user, ""), (Some(true), String::new()));

        user.write("~/doorward/policy.toml", "");
        user.set("OTEL_EXPORTER_OTLP_ENDPOINT", COLLECTOR);
        assert_eq!(sent(user, "").0, Some(true));
        user.set("OTEL_SDK_DISABLED", "true");
        assert_eq!((sent(user, "").0, sent(user, &user.policy(&policy)).0), (None, Some(false)));
    });
}

#[test]
fn in_github_actions_a_run_adds_its_summary_to_the_page() {
    lab(|_, user| {
        user.write("~/precious", "mine");
        user.set("GITHUB_STEP_SUMMARY", user.write("summary.md", "earlier\n").display().to_string());
        user.inside(&format!("{ALLOW} --name '`<b>|job'"), WORK);
        let page = user.read("summary.md").unwrap();
        assert!(page.starts_with(&format!("earlier\n\n{}", user.ok("report --markdown"))), "{page}");
        for words in [
            "named `` `<b>|job ``",
            "- ` GET denied.test:443/ ` (not-listed)",
            "- ` allowed.test `: 1 connection",
            "Signed by the key",
        ] {
            assert!(page.contains(words), "{words}: {page}");
        }
        // Neither this run nor the next writes through a link that it leaves.
        user.inside("", "ln -sf ~/precious summary.md");
        user.run("", "exit 6").fails(6, &["summary to GITHUB_STEP_SUMMARY failed", "link"]);
        assert_eq!(
            (user.read("~/precious").unwrap().as_str(), &user.records("delivery")[0]["what"]),
            ("mine", &"summary".into())
        );
    });
}
