//! HTTP passes faithfully, and every request is judged.

use std::io::{Read, Write};
use std::sync::Mutex;
use std::sync::mpsc::channel;

use prove::{ALLOWED, LabUser, PROBE, reply};

use crate::{ALLOW, READ_ONLY, WEBSOCKET_CLIENT, await_port, keyed, on_each_rung, serve_websocket};

const ANY: &str = "--allow 'allowed.test:*/**'";

#[test]
fn each_request_on_a_connection_is_judged_and_recorded() {
    on_each_rung(|lab, user| {
        for (version, scheme) in [("--http1.1", "http"), ("--http1.1", "https"), ("--http2", "https")] {
            lab.forget();
            let one = |more: &str| {
                format!(
                    "{} {version} {more} '{scheme}://allowed.test/thing?token=private'",
                    &PROBE[5..].replace("}'", "}/%{num_connects};'")
                )
            };
            let all = ["", "-X DELETE", "-H 'Host: neighbour.test'", "-H 'X-HTTP-Method-Override: PUT'", ""]
                .map(one)
                .join(" --next ");
            assert_eq!(
                user.inside(READ_ONLY, &format!("curl {all}")),
                "200 /1;403 not-listed/0;403 name-mismatch/0;403 not-listed/0;200 /0;"
            );
            assert_eq!(lab.requests().len(), 2);
            let lines = Vec::from_iter(
                user.records("request")
                    .iter()
                    .map(|line| format!("{} {}", line["path"], line["verdict"]).replace('"', "")),
            );
            assert_eq!(lines, ["allow", "deny", "deny", "deny", "allow"].map(|verdict| format!("/thing {verdict}")));
        }
        lab.forget();
        assert_eq!(
            (user.probe(READ_ONLY, "-d x https://allowed.test/").as_str(), lab.connections()),
            ("403 not-listed", vec![])
        );
        user.probe(&user.policy("network = { allow = ['allowed.test'], inspect = 'all' }"), "https://allowed.test/");
        assert_eq!(user.records("request").len(), 1);
    });
}

#[test]
fn paths_and_headers_go_on_unchanged() {
    on_each_rung(|lab, user| {
        lab.route("/@scope", |_, out| {
            out.write_all(b"HTTP/1.1 299 Quite Fine\r\nx-ODD: 1\r\nx-ODD: 2\r\nContent-Length: 2\r\n\r\nok")
        });
        let script = "curl -sig --http1.1 --path-as-is -H 'x-MiXed: é' -H 'Empty;' -d x 'https://allowed.test/@scope%2fname/{a}/./b?a=%20b|c'";
        assert_eq!(user.inside(ANY, script), user.outside(script));
        assert_eq!(lab.requests()[0].text(), lab.requests()[1].text());
    });
}

#[test]
fn both_versions_of_http_pair_in_every_way() {
    on_each_rung(|lab, user| {
        let certificate = lab.certificate_file("allowed.test").display().to_string();
        user.write(
            "only-h2.js",
            format!(
                "const pem = require('fs').readFileSync('{certificate}');
                 require('http2').createSecureServer({{ key: pem, cert: pem, ALPNProtocols: ['h2'] }}, (request, answer) => {{
                     answer.write(`HTTP/${{request.httpVersion}} ${{request.authority}} `); request.pipe(answer) }}).listen(4443, '{ALLOWED}')"
            ),
        );
        let _server = user.start("exec node only-h2.js");
        await_port(user, 4443);
        for (option, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
            let ask = |url| {
                user.inside(ANY, &format!("curl -s {option} -b 'a=1; b=2' -d body -w ' via %{{http_version}}' {url}"))
            };
            assert_eq!(ask("https://allowed.test:4443/"), format!("HTTP/2.0 allowed.test:4443 body via {version}"));
            let echo = ask("https://allowed.test/echo").to_lowercase();
            assert!(
                echo.starts_with("post /echo http/1.1\r\nhost: allowed.test\r\n")
                    && echo.contains("cookie: a=1; b=2")
                    && echo.ends_with(&format!("body via {version}")),
                "{echo}"
            );
        }
        // Side by side, to an origin that takes them in turn: each connection has its own line.
        lab.forget();
        assert_eq!(
            user.inside(ANY, "curl -sZ --no-progress-meter --http2 'https://allowed.test/[1-60]' | grep -c hello"),
            "60"
        );
        assert_eq!(
            (user.records("request").len(), user.records("connect").len() >= lab.connections().len()),
            (60, true)
        );
    });
}

#[test]
fn an_origin_may_retire_its_connections_and_be_its_own_authority() {
    on_each_rung(|_, user| {
        user.outside("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab -addext subjectAltName=DNS:allowed.test -keyout ~/key -out ~/own.pem");
        user.write("retire.js", format!(
            "const read = name => require('fs').readFileSync(process.env.HOME + name);
             require('http2').createSecureServer({{ key: read('/key'), cert: read('/own.pem') }}, (request, answer) => {{
                 const session = request.stream.session; answer.end('hello\\n'); if (request.stream.id > 30) session.close() }}).listen(4443, '{ALLOWED}')"
        ));
        let _server = user.start("exec node retire.js");
        await_port(user, 4443);
        assert_eq!(user.probe(ANY, "https://allowed.test:4443/"), "502");
        user.set("SSL_CERT_FILE", user.path("~/own.pem").display().to_string());
        assert_eq!(
            user.inside(
                ANY,
                "curl -sZ --parallel-max 10 --no-progress-meter 'https://allowed.test:4443/[1-200]' | grep -c hello"
            ),
            "200"
        );
        assert_eq!(user.probe("--allow 'neighbour.test:4443/**'", "https://neighbour.test:4443/"), "502");
    });
}

#[test]
fn a_grpc_conversation_passes_with_its_trailers() {
    on_each_rung(|lab, user| {
        let certificate = lab.certificate_file("allowed.test").display().to_string();
        let _server = user.start(&LabUser::python(&format!(
            r#"
            import grpc, concurrent.futures
            def talk(words, context):
                for word in words: yield word.upper()
                context.set_trailing_metadata([("farewell", "bye")]); context.abort(grpc.StatusCode.DATA_LOSS, "that was all")
            server, pem = grpc.server(concurrent.futures.ThreadPoolExecutor(2)), open("{certificate}", "rb").read()
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lab.Echo", dict(Talk=grpc.stream_stream_rpc_method_handler(talk)))])
            server.add_secure_port("{ALLOWED}:4443", grpc.ssl_server_credentials([(pem, pem)])); server.start(); server.wait_for_termination()"#
        )));
        await_port(user, 4443);
        // Each word ends as a key could begin, and waits for the answer to the one before.
        let client = LabUser::python(
            r#"
            import grpc, queue
            channel, words = grpc.secure_channel("allowed.test:4443", grpc.ssl_channel_credentials()), queue.Queue()
            call = channel.stream_stream("/lab.Echo/Talk")(iter(words.get, None), timeout=60)
            try:
                for word in (b"yes", b"ask", b"ugh"): words.put(word); print(next(call).decode(), end=" ")
                words.put(None); next(call)
            except grpc.RpcError as error: words.put(None); print(error.code().name, dict(error.trailing_metadata()).get("farewell"))"#,
        );
        let flags = user.policy("network.allow = ['POST allowed.test:4443/lab.Echo/*']\nsecrets.on_found = 'deny'");
        assert_eq!(user.inside(&flags, &client), "YES ASK UGH DATA_LOSS bye");
        assert_eq!(user.inside("--allow 'POST allowed.test:4443/lab.Other/*'", &client), "PERMISSION_DENIED None");
    });
}

#[test]
fn a_websocket_passes_and_no_other_switch_escapes_the_judge() {
    on_each_rung(|lab, user| {
        serve_websocket(lab);
        let script = LabUser::python(&format!(
            "{WEBSOCKET_CLIENT}    receive(); send(1, b'pi'); send(0x89, b'!'); send(0x80, b'ng'); print(receive(), receive(), receive())"
        ));
        assert_eq!(user.inside(READ_ONLY, &script), "pi ! ng");
        user.outside("curl -s --http2 http://allowed.test/");
        user.inside(ALLOW, "curl -s --http2 http://allowed.test/");
        assert_eq!(
            Vec::from_iter(lab.requests()[1..].iter().map(|request| request.header("upgrade"))),
            [Some("h2c".into()), None]
        );
    });
}

#[test]
fn an_event_is_not_held_back_for_the_next() {
    on_each_rung(|lab, user| {
        let (go_on, leave) = channel();
        let leave = Mutex::new(leave);
        lab.route("/events", move |_, out| {
            out.write_all(b"HTTP/1.1 200 Lab\r\nTransfer-Encoding: chunked\r\n\r\nb\r\ndata: one\n\n\r\n")?;
            leave.lock().unwrap().recv().unwrap();
            out.write_all(b"b\r\ndata: two\n\n\r\n0\r\n\r\n")
        });
        let flags = keyed(user, "");
        let mut live = user.shell(&flags);
        for version in ["--http1.1", "--http2"] {
            live.send(&format!("curl -sN {version} https://allowed.test/events"));
            live.until("data: one");
            go_on.send(()).unwrap();
            live.until("data: two");
        }
    });
}

#[test]
fn the_origin_decides_whether_an_expected_body_is_sent() {
    on_each_rung(|lab, user| {
        let upload = |path| {
            user.inside(ANY, &format!("curl -s --http1.1 --expect100-timeout 30 -H 'Expect: 100-continue' -d body -o /dev/null -w '%{{http_code}} %{{size_upload}}' https://allowed.test/{path}"))
        };
        lab.route("/no", |_, out| reply(out, 413, "Connection: close\r\n", b""));
        assert_eq!((upload("yes").as_str(), upload("no").as_str()), ("200 4", "413 0"));
    });
}

#[test]
fn a_body_may_end_by_closing_but_a_cut_one_never_looks_whole() {
    on_each_rung(|lab, user| {
        for (path, answer) in [
            ("/closed", "\r\nhalf"),
            ("/chunks", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"),
            ("/short", "Content-Length: 8\r\n\r\nhalf"),
        ] {
            lab.route(path, move |_, out| {
                out.write_all(format!("HTTP/1.1 200 Lab\r\n{answer}").as_bytes())
                    .and(out.flush())
                    .and(Err(std::io::ErrorKind::Other.into()))
            });
        }
        for flags in [READ_ONLY.to_owned(), keyed(user, "")] {
            for version in ["--http1.1", "--http2"] {
                let script = format!(
                    "curl -s {version} https://allowed.test/closed; for path in closed chunks short; do curl -so /dev/null {version} https://allowed.test/$path && echo ' whole' || echo cut; done"
                );
                assert_eq!(user.inside(&flags, &script), "half whole\ncut\ncut", "{version} {flags}");
            }
        }
        assert_eq!(user.inside(ALLOW, "curl -s0o /dev/null http://allowed.test/chunks || echo cut"), "cut");
    });
}

#[test]
fn bodies_of_any_size_pass_in_constant_memory() {
    const SIZE: u64 = 150 << 20;
    on_each_rung(|lab, user| {
        lab.route("/big", |_, out| {
            out.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            std::io::copy(&mut (&mut *out).take(SIZE), &mut std::io::sink())?;
            out.write_all(format!("HTTP/1.1 200 Lab\r\nContent-Length: {SIZE}\r\n\r\n").as_bytes())?;
            std::io::copy(&mut std::io::repeat(b'x').take(SIZE), out).map(drop)
        });
        let flags = keyed(user, "[secrets]\non_found = 'redact'");
        let mut live = user.shell(&flags);
        assert_eq!(
            live.ask(&format!("truncate -s {SIZE} big; curl -s --http1.1 -T big https://allowed.test/big | wc -c")),
            SIZE.to_string()
        );
        let peak: u64 =
            user.outside(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", live.id())).parse().unwrap();
        assert!(peak < 60 * 1024, "{peak} KiB");
    });
}

#[test]
fn ambiguous_framing_gets_400() {
    on_each_rung(|lab, user| {
        let send = |headers: &str| {
            let first =
                r"POST / HTTP/1.1\r\nHost: allowed.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
            let script = format!(
                r"printf '{first}POST /second HTTP/1.1\r\nHost: allowed.test\r\n{headers}\r\n\r\n0\r\n\r\n' | socat -t 9 - TCP:allowed.test:80"
            );
            user.inside(ALLOW, &format!("{script} | grep -o 'HTTP/1.1 ...' | tail -1"))
        };
        for headers in [
            r"Content-Length: 5\r\nTransfer-Encoding: chunked",
            r"Transfer-Encoding: chunked\r\nContent-Length: 5",
            r"Content-Length: 5\r\nContent-Length: 4",
            r"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            r"Transfer-Encoding : chunked",
            r"Host: allowed.test\r\nContent-Length: 5",
        ] {
            assert_eq!((send(headers).as_str(), user.refusals().as_str()), ("HTTP/1.1 400", "not-http"), "{headers}");
        }
        assert!(lab.requests().iter().all(|request| request.target == "/"));
        assert_eq!(send("Content-Length: 5"), "HTTP/1.1 200");
    });
}

#[test]
fn a_bad_certificate_gives_502_unless_the_users_own_authorities_cover_it() {
    on_each_rung(|lab, user| {
        assert_eq!(
            (user.probe("--allow 'uncertified.test/**'", "https://uncertified.test/").as_str(), lab.requests().len()),
            ("502", 0)
        );
        // From here the lab's authority is only one of the user's extra ones.
        user.outside("cp $NODE_EXTRA_CA_CERTS ~/company.pem; : > $NODE_EXTRA_CA_CERTS");
        assert_eq!(user.probe(READ_ONLY, "https://allowed.test/"), "502");
        user.set("SSL_CERT_FILE", user.path("~/company.pem").display().to_string());
        assert_eq!([READ_ONLY, ALLOW].map(|flags| user.probe(flags, "https://allowed.test/")), ["200", "200"]);
    });
}

#[test]
fn an_inspected_host_speaks_only_http() {
    on_each_rung(|lab, user| {
        lab.serve(ALLOWED, 7, |mut peer| peer.write_all(b"raw"));
        let script = r"printf '\1\2' | socat -t 9 - TCP:allowed.test:7";
        assert_eq!(
            (user.inside(ANY, script).as_str(), user.refusals().as_str(), lab.connections()),
            ("", "not-http", vec![])
        );
        assert_eq!(user.inside("--allow allowed.test:7", script), "raw");
        assert_eq!(user.probe(ANY, "-X CONNECT --request-target allowed.test:22 http://allowed.test/"), "403 not-http");
    });
}

#[test]
fn a_rule_can_allow_graphql_queries_without_mutations() {
    on_each_rung(|lab, user| {
        let mut live = user.shell("--allow 'GRAPHQL-QUERY allowed.test/graphql'");
        let mut post = |kind: &str, tail: &str, body: &str| {
            live.probe(&format!("-H 'Content-Type: {kind}' -d '{body}' 'https://allowed.test/graphql{tail}'"))
        };
        let query = r#"{"query": "query A($n: Int) { mutation(note: \"mutation {\") { id } }", "variables": {"n": 1}}"#;
        assert_eq!([query, &format!("[{query}]")].map(|body| post("application/json", "", body)), ["200", "200"]);
        for (kind, tail, body) in [
            ("application/json", "", r#"{"query": "mutation { drop }"}"#),
            ("application/json", "", r#"{"query": "query A { id } mutation B { drop }", "operationName": "A"}"#),
            ("application/json", "", r#"{"query": "{ id }", "query": "mutation { drop }"}"#),
            ("application/json", "", r#"{"query": "{ id }", "extensions": {"persistedQuery": {}}}"#),
            ("application/json", "", r##"{"query": "{ id } #\rmutation { drop }"}"##),
            ("application/json", "", &format!(r#"[{query}, {{"query": "mutation {{ drop }}"}}]"#)),
            ("application/json", "?query=mutation", query),
            ("application/x-www-form-urlencoded", "", query),
        ] {
            assert_eq!(post(kind, tail, body), "403 not-listed", "{kind} {tail} {body}");
        }
        assert!(lab.requests().len() == 2 && lab.requests()[0].body == query.as_bytes());
    });
}

#[test]
fn a_connections_last_request_is_judged_too_and_nothing_follows_it() {
    on_each_rung(|lab, user| {
        let client = LabUser::python(
            r#"
            import socket, sys
            peer = socket.create_connection(("allowed.test", 80))
            peer.sendall(f"GET /{sys.argv[2]} HTTP/1.1\r\nHost: {sys.argv[1]}\r\nConnection: close\r\n\r\n".encode())
            print(peer.recv(12).decode())
            peer.sendall(b"GET /second HTTP/1.1\r\nHost: denied.test\r\n\r\n"); peer.shutdown(socket.SHUT_WR); peer.makefile().read()"#,
        );
        // This origin would go on reading after such a request.
        lab.route("/first", |_, stream| stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"));
        user.set("LAB_TOKEN", crate::SECRET);
        let flags = user.policy("network.allow = ['allowed.test']\nsecrets.on_found = 'deny'");
        for (arguments, status, reason) in [
            ("allowed.test first", 200, ""),
            ("denied.test first", 403, "name-mismatch"),
            (&format!("allowed.test first?{}", crate::SECRET), 403, "secret-found"),
        ] {
            lab.forget();
            assert_eq!(user.inside(&flags, &format!("{client} {arguments}")), format!("HTTP/1.1 {status}"));
            assert_eq!((user.refusals().as_str(), user.records("request").len()), (reason, 1));
            assert_eq!(lab.requests().len(), usize::from(status == 200));
        }
    });
}
