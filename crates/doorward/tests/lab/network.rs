//! What a run can reach, and what it cannot.

use prove::{ALLOWED, ALLOWED_V6, BLACK_HOLE, DENIED, LabUser, MACHINE, RESOLVER, eventually};

use crate::{ALLOW, READ_ONLY, await_port, on_each_rung};

const GO: &str = r#"package main
import ("io"; "net/http"; "os")
func main() { answer, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, answer.Body) }"#;

const JAVA: &str = "class Get { public static void main(String[] words) throws Exception {
    java.net.URI.create(words[0]).toURL().openStream().transferTo(System.out); } }";

#[test]
fn clients_work_unchanged_through_a_tunnel_and_through_inspection() {
    on_each_rung(|_, user| {
        let python = LabUser::python(
            r#"
            import ssl, urllib.request
            strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
            print(urllib.request.urlopen("https://allowed.test/", context=strict).read().decode())"#,
        );
        user.write("get.go", GO);
        user.outside("CGO_ENABLED=0 go build get.go");
        let node = r#"node -e 'fetch("https://allowed.test/").then(answer => answer.text()).then(console.log)'"#;
        for client in [
            "curl -fsS https://ALLOWED.test./",
            "env -u RES_OPTIONS wget -4qO- https://allowed.test/",
            "./get https://allowed.test/",
            node,
            &python,
        ] {
            for (flags, requests) in [(ALLOW, 0), (READ_ONLY, 1)] {
                assert_eq!(user.inside(flags, client), "hello", "{client} {flags}");
                assert_eq!(user.records("request").len(), requests, "{client} {flags}");
            }
        }
        // As in a pod, where Go tries a name with each search domain first.
        let settings = format!("nameserver {RESOLVER}\nsearch svc.cluster.test cluster.test\noptions ndots:5\n");
        std::fs::write("/etc/resolv.conf", settings).unwrap();
        assert_eq!(user.inside(ALLOW, "./get http://allowed.test/"), "hello");
        assert!(user.run(ALLOW, "./get http://denied.test/").errors.contains("refused denied.test:80"));
    });
}

#[test]
fn java_works_unchanged_and_trusts_the_run_beside_all_that_it_trusted() {
    on_each_rung(|_, user| {
        user.write("Get.java", JAVA);
        assert_eq!(user.inside(ALLOW, "java Get.java http://allowed.test/"), "hello");
        assert_eq!(user.inside(READ_ONLY, "java Get.java https://allowed.test/"), "hello");
        if user.rung != "netns" {
            return;
        }
        let count = |store: &str| format!("keytool -list -storepass changeit {store} | grep -c trustedCertEntry");
        let outside: u32 = user.outside(&count("-cacerts")).parse().unwrap();
        assert_eq!(user.inside("", &count("-cacerts")), (outside + 1).to_string());

        // Since Java 18 the store has another format.
        user.outside(
            "mkdir -p ~/jdk/lib/security; keytool -importcert -noprompt -file $NODE_EXTRA_CA_CERTS -storetype pkcs12 -storepass changeit \
             -keystore ~/jdk/lib/security/cacerts -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE",
        );
        user.set("JAVA_HOME", user.path("~/jdk").display().to_string());
        assert_eq!(user.inside("", &count("-keystore ~/jdk/lib/security/cacerts")), "2");
    });
}

#[test]
fn a_database_client_works_unchanged() {
    on_each_rung(|_, user| {
        let _server = user.start(&format!(
            "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; initdb -N -A trust ~/data >&2
             echo 'host all all all trust' >> ~/data/pg_hba.conf; exec postgres -D ~/data -h {ALLOWED} -k ''"
        ));
        let query = "psql -h allowed.test postgres -Atc 'select 6 * 7'";
        await_port(user, 5432);
        eventually(|| user.execute(query).out == "42");
        assert_eq!(user.inside("--allow allowed.test:5432", query), "42");
        assert_eq!((user.inside(ALLOW, query).as_str(), user.refusals().as_str()), ("", "not-listed"));
    });
}

#[test]
fn a_refused_connection_reaches_nobody() {
    on_each_rung(|lab, user| {
        for (flags, target, reason) in [
            ("", "https://allowed.test/", "not-listed"),
            (ALLOW, "https://denied.test/", "not-listed"),
            (ALLOW, "http://neighbour.test/", "not-listed"),
            (ALLOW, "https://allowed.test:8443/", "not-listed"),
            (ALLOW, &format!("https://{ALLOWED}/"), "not-listed"),
            (ALLOW, &format!("http://[{ALLOWED_V6}]/"), "not-listed"),
            ("--allow '*.allowed.test' --deny api.allowed.test", "https://api.allowed.test/", "denied"),
            (&format!("{ALLOW} --deny {ALLOWED}"), "https://allowed.test/", "denied"),
            ("--allow intranet.test", "https://intranet.test/", "private-address"),
            ("--allow loop.test:8080", "http://loop.test:8080/", "private-address"),
            ("--allow machine.test:8080", "http://machine.test:8080/", "private-address"),
            ("--allow 0.0.0.0/0:*", &format!("http://{MACHINE}:8080/"), "private-address"),
            (
                &format!("--ask {}", user.policy("guard.approval_timeout = '1ms'")),
                "https://allowed.test/",
                "approval-timeout",
            ),
        ] {
            assert_eq!(user.outside(&format!("curl -fsS {target}")), "hello");
            lab.forget();
            assert_eq!(user.probe(flags, target), format!("403 {reason}"), "{flags} {target}");
            assert_eq!((lab.connections(), user.refusals().as_str()), (vec![], reason), "{flags} {target}");
        }
    });
}

#[test]
fn grants_open_what_they_name() {
    on_each_rung(|_, user| {
        std::fs::write("/etc/hosts", format!("127.0.0.1 localhost\n{ALLOWED} only-in-hosts\n")).unwrap();
        for (flags, target) in [
            ("--allow only-in-hosts", "https://only-in-hosts/"),
            ("--allow v6.test", "https://v6.test/"),
            (&format!("--allow {ALLOWED_V6}"), &format!("https://[{ALLOWED_V6}]/")),
            (&format!("--allow {ALLOWED}"), &format!("https://{ALLOWED}/")),
            ("--allow-private intranet.test", "https://intranet.test/"),
            ("--allow intranet.test --allow 10.77.0.0/24", "https://intranet.test/"),
            (&format!("--allow {MACHINE}:8080"), &format!("http://{MACHINE}:8080/")),
        ] {
            assert_eq!(user.probe(flags, target), "200", "{flags}");
        }
    });
}

#[test]
fn only_an_answer_that_passed_is_dialled() {
    on_each_rung(|lab, user| {
        lab.name("mixed.test", &[prove::INTRANET, DENIED, ALLOWED]);
        assert_eq!(user.probe(&format!("--allow mixed.test --deny {DENIED}"), "https://mixed.test/"), "200");
        assert_eq!(lab.connections(), [format!("{ALLOWED}:443")]);
    });
}

#[test]
fn a_dead_first_address_does_not_stall_a_connection() {
    on_each_rung(|lab, user| {
        lab.name("twin.test", &[BLACK_HOLE, ALLOWED]);
        assert_eq!(user.probe("--allow twin.test", "https://twin.test/"), "200");
        assert_eq!(
            (&user.records("connect")[0]["address"], &user.records("close")[0]["address"]),
            (&BLACK_HOLE.into(), &ALLOWED.into())
        );
    });
}

#[test]
fn a_host_that_cannot_be_reached_is_no_refusal() {
    on_each_rung(|_, user| {
        for target in ["https://nowhere.test/", "http://allowed.test:81/"] {
            assert_eq!(user.probe("--allow nowhere.test --allow allowed.test:81", target), "502");
            assert!(user.refusals().is_empty() && user.records("close")[0]["error"].is_string());
        }
        user.run("--allow nowhere.test:22", "cat < /dev/tcp/nowhere.test/22")
            .fails(1, &["nowhere.test:22 is allowed, but could not be reached"]);
    });
}

#[test]
fn no_lookup_and_no_datagram_leaves() {
    on_each_rung(|lab, user| {
        let script = format!(
            r"getent hosts stolen.denied.test stolen.allowed.test > /dev/null; curl -s http://denied.test/ > /dev/null
            printf '\0\1\1\0\0\1\0\0\0\0\0\0\6direct\4test\0\0\1\0\1' > /dev/udp/{RESOLVER}/53
            echo x > /dev/udp/{ALLOWED}/443; echo $?; sleep 0.2"
        );
        assert_eq!(user.execute(&script).out, "0");
        eventually(|| lab.lookups().contains(&"direct.test".into()) && lab.datagrams() == 1);
        lab.forget();
        assert_eq!(user.inside("--allow '*.allowed.test'", &script), "1", "the send itself must fail");
        assert_eq!((lab.lookups(), lab.datagrams()), (vec![], 0));
    });
}

#[test]
fn the_stub_answers_from_the_synthetic_range_over_udp_and_tcp() {
    on_each_rung(|_, user| {
        let is_global =
            "import ipaddress, socket; print(ipaddress.ip_address(socket.gethostbyname('any.test')).is_global)";
        assert_eq!(user.inside("", &LabUser::python(is_global)), "True");
        let flags = user.policy("[network]\nsynthetic_range = '240.9.0.0/16'\nallow = ['allowed.test']");
        assert!(user.inside(&flags, "RES_OPTIONS=use-vc getent hosts any.test").starts_with("240.9.0."));
        assert_eq!(user.probe(&flags, "https://allowed.test/"), "200");
    });
}

#[test]
fn a_dry_run_relaxes_only_the_unlisted() {
    on_each_rung(|_, user| {
        let done = user.run("--dry-run", "curl -s https://denied.test/");
        assert!(done.out == "hello" && done.errors.contains("would have refused denied.test:443"), "{done:?}");
        let line = &user.records("connect")[0];
        assert_eq!(
            (&line["verdict"], &line["reason"], &line["enforced"]),
            (&"deny".into(), &"not-listed".into(), &false.into())
        );
        assert_eq!(user.probe("--dry-run", "http://intranet.test/"), "403 private-address");
        assert_eq!(user.probe("--dry-run --deny denied.test", "http://denied.test/"), "403 denied");
    });
}

#[test]
fn localhost_is_the_runs_own_but_for_the_ports_that_are_joined() {
    on_each_rung(|lab, user| {
        let own = "python3 -m http.server 8080 >&2 & curl -fs --retry 9 --retry-connrefused http://localhost:8080/";
        assert!(user.inside("", own).contains("Directory listing"));
        let both = "for host in localhost 127.0.0.1; do curl -s http://$host:8080/ http://$host:8081/; done";
        assert_eq!((user.inside("", both).as_str(), lab.connections()), ("", vec![]));
        assert_eq!(user.inside("--allow localhost:8080", both), "hello\nhello");
        assert_eq!(lab.connections(), ["127.0.0.1:8080"; 2]);
        assert_eq!(user.inside("--allow 127.0.0.0/8:8081", both), "hello\nhello");
        user.run("--allow 'localhost:*'", "true").fails(125, &["localhost:5432"]);
    });
}

#[test]
fn a_published_port_shows_on_the_machines_loopback_only() {
    on_each_rung(|_, user| {
        let mut live = user.shell("--publish 8123");
        live.send("python3 -m http.server --bind 127.0.0.1 8123 >&2");
        eventually(|| user.execute("curl -s http://localhost:8123/").out.contains("Directory listing"));
        assert_eq!(user.execute(&format!("curl -s http://{MACHINE}:8123/")).status, 7);
        user.run("--publish 8123", "true").fails(125, &["8123", "in use"]);
    });
}
