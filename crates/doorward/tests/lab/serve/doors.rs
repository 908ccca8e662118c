//! Who gets in at the doors, and that nobody can keep the others out.

use prove::{ALLOWED, LabUser, MACHINE, PROBE, eventually};
use serde_json::json;

use super::{DOORS, Daemon, TUNNEL, allowing, labelled};
use crate::{lab, serve_banner};

#[test]
fn both_doors_judge_like_a_run_and_each_client_by_its_own_policy() {
    lab(|lab, user| {
        let daemon = Daemon::start(user, "--allow neighbour.test");
        let login = daemon.login("job", &allowing(&["allowed.test", "intranet.test", "GET api.allowed.test/open/**"]));
        for door in DOORS {
            let reaches = |login: &str, url: &str| {
                user.execute(&format!(
                    "{PROBE} --cacert <(cat $DOORWARD_HOME/ca.pem $NODE_EXTRA_CA_CERTS) {} {url}",
                    daemon.proxy(door, login)
                ))
                .out == "200"
            };
            lab.forget();
            for (url, reason) in [
                ("https://denied.test/", "not-listed"),
                ("https://neighbour.test/", "not-listed"),
                (&format!("https://{ALLOWED}/"), "not-listed"),
                ("https://intranet.test/", "private-address"),
                ("https://api.allowed.test/closed", "not-listed"),
                ("--connect-to neighbour.test:443:allowed.test:443 https://neighbour.test/", "name-mismatch"),
            ] {
                assert!(!reaches(&login, url), "{url}");
                assert_eq!(daemon.last_refusal("job")["reason"], reason, "{url}");
            }
            // A wrong login does not fall back on the policy of those who give none.
            for wrong in ["job:wrong", "job:", &login.replace("job:", "other:")] {
                assert!(!reaches(wrong, "https://neighbour.test/"));
                assert_eq!(daemon.last_refusal("anonymous")["reason"], "unauthenticated");
            }
            assert!(!reaches("", "https://allowed.test/"));
            assert_eq!(daemon.last_refusal("anonymous")["reason"], "not-listed");
            assert!(lab.requests().is_empty() && !lab.lookups().contains(&"denied.test".into()));

            assert!(reaches("", "https://neighbour.test/"));
            for url in ["https://allowed.test/", "http://allowed.test/", "https://api.allowed.test/open/1"] {
                assert!(reaches(&login, url), "{url}");
            }
            assert!(lab.requests().iter().all(|request| request.header("proxy-authorization").is_none()));
        }
        let token = login.split_once(':').unwrap().1;
        assert_eq!(user.execute(&format!("grep -rl {token} $DOORWARD_HOME ~/log-7000")).out, "");
    });
}

#[test]
fn a_client_with_no_login_needs_policy_flags_and_every_request_its_own_login() {
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "network.allow = ['allowed.test']");
        let daemon = Daemon::start(user, &format!("--ceiling {}", user.write("~/ceiling.toml", "").display()));
        let login = daemon.login("job", &allowing(&[]));
        assert_eq!([daemon.outcome(""), daemon.outcome(&login)], ["407 unauthenticated", "200"]);
        let second_request = |second: &str| {
            user.outside(&LabUser::python(&format!(
                r#"import base64, http.client
 door = http.client.HTTPConnection("127.0.0.1", 7001)
 for login in [b"{login}", b"{second}"]:
    door.request("GET", "http://allowed.test/", headers={{"Proxy-Authorization": b"Basic " + base64.b64encode(login)}})
    answer = door.getresponse(); answer.read()
 print(answer.status, answer.headers["doorward-refusal"])"#
            )))
        };
        assert_eq!([second_request(&login), second_request("other:wrong")], ["200 None", "407 unauthenticated"]);
    });
}

#[test]
fn off_the_loopback_clients_without_credentials_come_only_from_listed_blocks() {
    lab(|_, user| {
        user.doorward("serve --allow allowed.test --http 0.0.0.0:3128").fails(2, &["anyone there", "--from"]);
        user.doorward("serve --from 10.77.0.0/24 --http 0.0.0.0:3128").fails(2, &["have no policy"]);
        user.doorward("serve --allow allowed.test --api 9090").fails(2, &["DOORWARD_API_TOKEN"]);
        user.execute("DOORWARD_API_TOKEN=short doorward serve").fails(2, &["at least 16"]);

        let _daemon =
            user.start("exec doorward serve --allow allowed.test --http 0.0.0.0:3128 --from 10.77.0.0/24 2> ~/log");
        let from = |source: &str| {
            user.execute(&format!("{PROBE} --interface {source} -x {MACHINE}:3128 http://allowed.test/")).out
        };
        eventually(|| from("10.77.0.9") == "200");
        assert_eq!(from("192.31.196.99"), "407 unauthenticated");
        assert!(user.records("connect").last().unwrap()["detail"].as_str().unwrap().contains("192.31.196.99"));
    });
}

#[test]
fn with_no_address_it_listens_on_the_loopback_only() {
    lab(|_, user| {
        user.set("DOORWARD_API_TOKEN", super::TOKEN);
        let _daemon = user.start("exec doorward serve --allow allowed.test 2> ~/log");
        eventually(|| user.execute("curl -sf 127.0.0.1:9090/healthz").status == 0);
        for (scheme, port) in [("socks5h", 1080), ("http", 3128)] {
            let through = |host: &str| {
                user.execute(&format!("curl -sf -x {scheme}://{host}:{port} https://allowed.test/")).status
            };
            assert_eq!([through("127.0.0.1"), through(MACHINE)], [0, 7]);
        }
    });
}

#[test]
fn the_doors_and_the_routes_listen_on_unix_sockets_also_after_a_crash() {
    lab(|_, user| {
        user.set("DOORWARD_API_TOKEN", super::TOKEN);
        let _bridge = user.start("exec socat TCP-LISTEN:3128,fork,bind=127.0.0.1 UNIX-CONNECT:$HOME/http");
        for (signal, status) in [("KILL", -9), ("TERM", 0)] {
            let mut daemon = user.start(
                "exec doorward serve --allow allowed.test --socks unix:$HOME/socks --http ~/http --api ~/api 2> ~/log",
            );
            eventually(|| user.execute("curl -sf --unix-socket ~/api http://daemon/healthz").status == 0);
            for proxy in ["socks5h://localhost$HOME/socks", "127.0.0.1:3128"] {
                assert_eq!(user.outside(&format!("curl -sf -x {proxy} https://allowed.test/")), "hello");
                assert_ne!(user.execute(&format!("curl -sf -x {proxy} https://denied.test/")).status, 0);
            }
            assert_eq!((user.refusals(), user.outside("stat -c %a ~/socks")), ("not-listed".into(), "660".into()));
            user.outside(&format!("kill -{signal} {}", daemon.id()));
            assert_eq!(daemon.finish(), status);
        }
        assert!(!user.path("~/socks").exists());
    });
}

#[test]
fn neither_silent_clients_nor_a_greedy_run_starve_the_others() {
    lab(|lab, user| {
        serve_banner(lab);
        let daemon = Daemon::start_at(user, 7000, "ulimit -n 512", "");
        let [greedy, modest] = ["greedy", "modest"].map(|name| daemon.login(name, &labelled(json!({}))));
        user.write(
            "~/crowd.py",
            format!(
                r#"{TUNNEL}
import sys
silent = [socket.create_connection(("127.0.0.1", port)) for port in (7000, 7001, 7002) for _ in range(200)]
held = [tunnel(7001, "{greedy}") for _ in range(300)]
print(sum(not isinstance(it, str) for it in held), *{{it for it in held if isinstance(it, str)}}, end=";", flush=True)
sys.stdin.read()"#
            ),
        );
        let mut crowd = user.start("exec python3 ~/crowd.py");
        let said = crowd.until(";");
        let (held, reason) = said.split_once(' ').unwrap();
        assert!(held.parse::<u32>().unwrap() > 100 && reason == "limit-reached", "{said}");
        assert_eq!([daemon.outcome(&modest), daemon.outcome(&greedy)], ["200", "403 limit-reached"]);
        assert!(daemon.last_refusal("greedy")["detail"].as_str().unwrap().contains("its share"));
        crowd.finish();
        eventually(|| daemon.outcome(&greedy) == "200");
    });
}

#[test]
fn no_policy_reaches_the_daemons_own_listeners() {
    lab(|_, user| {
        let daemon = Daemon::start(user, &format!("--allow 'localhost:*' --allow-private '{MACHINE}:*'"));
        for host in ["localhost", MACHINE] {
            assert_eq!(daemon.probe("", &format!("http://{host}:8080/")), "200");
            assert_eq!(daemon.probe("", &format!("http://{host}:7002/healthz")), "403 forbidden-address");
        }
    });
}
