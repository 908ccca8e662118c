//! What can be tried of the files under `deploy/` with no engine, cluster or systemd: their shape, and
//! the daemon as each would start it.

use prove::{LabUser, eventually};
use serde_json::{Value, json};

use super::TOKEN;
use crate::lab;
use crate::record::search::start_postgres;

macro_rules! deployed {
    ($file:literal) => {
        include_str!(concat!("../../../../../deploy/", $file))
    };
}

fn documents(user: &LabUser, yaml: &str) -> Vec<Value> {
    user.write("file.yaml", yaml);
    let json = user
        .outside(&LabUser::python("import json, yaml; print(json.dumps(list(yaml.safe_load_all(open('file.yaml')))))"));
    serde_json::from_str(&json).unwrap()
}

fn words(list: &Value) -> String {
    Vec::from_iter(list.as_array().unwrap().iter().map(|word| word.as_str().unwrap())).join(" ")
}

/// Pushes a run, and returns its token.
fn push(user: &LabUser, routes: &str) -> String {
    eventually(|| user.execute(&format!("curl -sf {routes}/healthz")).status == 0);
    let body = r#"{"policy": {"network": {"allow": ["allowed.test"]}}}"#;
    user.outside(&format!(
        "curl -sf -X PUT -H 'Authorization: Bearer {TOKEN}' --json '{body}' {routes}/v1/runs/job-1 | jq -r .token"
    ))
}

fn passes(user: &LabUser, token: &str) -> bool {
    user.execute(&format!("curl -sf -x http://job-1:{token}@127.0.0.1:3128 https://allowed.test/")).out == "hello"
}

#[test]
fn the_units_and_the_images_commands_start_a_door() {
    lab(|_, user| {
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let after = |file: &'static str, start: &str| file.lines().find_map(|line| line.strip_prefix(start)).unwrap();
        let image = words(&serde_json::from_str(after(deployed!("Dockerfile"), "CMD ")).unwrap());
        let mut systemd = user.start("exec socat -u UNIX-RECV:$HOME/notify -");
        eventually(|| user.path("~/notify").exists());
        for command in [after(deployed!("doorward.service"), "ExecStart=/usr/bin/doorward "), &image] {
            let mut daemon = user.start(&format!("NOTIFY_SOCKET=~/notify exec doorward {command} 2> ~/log"));
            systemd.until("READY=1");
            assert!(passes(user, &push(user, "127.0.0.1:9090")));
            user.outside(&format!("kill {}", daemon.id()));
            assert_eq!(daemon.finish(), 0);
        }
    });
}

#[test]
fn in_compose_the_agents_only_network_leads_to_the_door() {
    lab(|_, user| {
        let compose = documents(user, deployed!("compose.yaml")).remove(0);
        let (door, agent) = (&compose["services"]["door"], &compose["services"]["agent"]);
        assert_eq!(
            (&agent["networks"], &compose["networks"]["inside"]["internal"]),
            (&json!(["inside"]), &json!(true))
        );
        let [inside, outside] =
            ["inside", "outside"].map(|network| door["networks"][network]["ipv4_address"].as_str().unwrap());

        // The lab's own network stands for the door's container, and one more for the agent's.
        let as_root = |script: &str| {
            let done = std::process::Command::new("sh")
                .args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")])
                .output()
                .unwrap();
            (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap())
        };
        let laid_out = as_root(&format!(
            "ip netns add agent; ip link add door type veth peer name out netns agent; ip link set door up
             ip address add {inside}/24 dev door; ip address add {outside}/32 dev lo
             ip -n agent address add 172.30.1.130/24 dev out; ip -n agent link set out up"
        ));
        assert_eq!(laid_out.0, 0);
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let mut daemon = user.start(&format!("exec doorward {} 2> ~/log", words(&door["command"])));
        let token = push(user, &format!("{outside}:9090"));
        let proxy = agent["environment"]["https_proxy"].as_str().unwrap();
        let curl = |arguments: &str| {
            as_root(&format!("RUN_NAME=job-1 RUN_TOKEN={token}; ip netns exec agent env -i curl -sf -m 10 {arguments}"))
        };
        let through_the_door = format!("-x {proxy} https://allowed.test/");
        assert_eq!(curl(&through_the_door), (0, "hello\n".into()));
        user.outside(&format!("kill -KILL {}", daemon.id()));
        daemon.finish();
        for round_it in [&through_the_door, &format!("http://{}/", prove::ALLOWED), &format!("{outside}:9090/healthz")]
        {
            assert_eq!(curl(round_it).0, 7, "{round_it}");
        }
    });
}

#[test]
fn in_kubernetes_every_pod_reaches_only_the_doors() {
    lab(|lab, user| {
        let all = documents(
            user,
            concat!(
                deployed!("kubernetes/0-network.yaml"),
                "---\n",
                deployed!("kubernetes/1-door.yaml"),
                "---\n",
                deployed!("kubernetes/2-agent.yaml")
            ),
        );
        let of_kind = |kind: &str| Vec::from_iter(all.iter().filter(|object| object["kind"] == kind));
        assert!(all[1..].iter().all(|object| object["metadata"]["namespace"] == all[0]["metadata"]["name"]));
        let pod = &of_kind("StatefulSet")[0]["spec"]["template"];
        let (door, policies) = (json!({ "matchLabels": pod["metadata"]["labels"] }), of_kind("NetworkPolicy"));
        let doors = json!([{ "protocol": "TCP", "port": 1080 }, { "protocol": "TCP", "port": 3128 }]);
        let for_all = json!({ "podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [{ "to": [{ "podSelector": door }], "ports": doors }] });
        assert_eq!((policies.len(), &policies[0]["spec"], &policies[1]["spec"]["podSelector"]), (2, &for_all, &door));
        assert!(of_kind("Pod")[0]["metadata"]["labels"].is_null());

        let _database = start_postgres(lab, user);
        for (name, text) in of_kind("ConfigMap")[0]["data"].as_object().unwrap() {
            user.write(&format!("/etc/doorward/{name}"), text.as_str().unwrap());
        }
        let certificate = std::fs::read(lab.certificate_file("door.test")).unwrap();
        ["crt", "key"].iter().for_each(|kind| drop(user.write(&format!("/run/tls/tls.{kind}"), &certificate)));
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let _daemon = user.start(&format!("exec doorward {} 2> ~/log", words(&pod["spec"]["containers"][0]["args"])));
        assert!(passes(user, &push(user, "--connect-to ::127.0.0.1:9090 https://door.test")));
    });
}
