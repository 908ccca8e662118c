//! One table of the Linux rungs and of what each gives. The tests of the network, of files, of
//! inspection and of signals run once for each of its columns, and `docs/rungs.md` shows it.

use std::os::unix::net::UnixListener;

use prove::{ALLOWED, Lab, LabUser, eventually};

use crate::{ALLOW, READ_ONLY};

/// A column's heading, and how to get there. Both that take the seccomp rung do so under Docker's filter.
type Column = (&'static str, fn(&mut LabUser));

const RUNGS: [Column; 3] = [
    ("`netns`", |_| ()),
    ("`seccomp`", LabUser::enter_container),
    ("`seccomp`, Linux 6.8", |user| {
        user.enter_container();
        user.set("DOORWARD_LANDLOCK_ABI", "4");
    }),
];

enum Trial {
    /// A script that succeeds outside, and must fail in a run with these flags.
    Stops(&'static str, &'static str),
    /// A script that must succeed in a run with these flags, and fail in one with none.
    Opens(&'static str, &'static str),
    /// A script that must succeed in a run as it does outside.
    Keeps(&'static str),
}

use Trial::{Keeps, Opens, Stops};

const ALL: [bool; 3] = [true; 3];
const NETNS: [bool; 3] = [true, false, false];

/// A gap is tried too, so that it is listed only while it is true.
const GIVES: &[(&str, [bool; 3], Trial)] = &[
    ("An allowed host is reached with no set-up", ALL, Opens(ALLOW, "curl -fs https://allowed.test/")),
    ("Inspection is trusted with no set-up", ALL, Opens(READ_ONLY, "wget -qO- https://allowed.test/")),
    ("musl programs look names up with no set-up", NETNS, Opens(ALLOW, "./musl allowed.test")),
    ("Other hosts are refused", ALL, Stops(ALLOW, "curl -fs https://denied.test/")),
    ("No datagram leaves", ALL, Stops(ALLOW, "echo x > /dev/udp/$ALLOWED/443")),
    ("The machine's localhost is out of reach", ALL, Stops("", "curl -fs http://localhost:8080/")),
    ("The machine's Unix sockets are out of reach", ALL, Stops("", "socat -u /dev/null UNIX:$HOME/agent.sock")),
    ("The run's own servers work", ALL, Keeps("python3 server.py")),
    ("Only the project, its own home and grants are writable", ALL, Stops("", "touch /run/lab/there")),
    ("Your other files cannot be read", ALL, Stops("", "cat /run/lab/home/.aws/credentials")),
    ("Their names cannot be listed", NETNS, Stops("", "ls /run/lab/home/.aws | grep credentials")),
    ("Modes and times outside cannot be changed", NETNS, Stops("", "chmod 750 /run/lab/www")),
    (
        "Hooks and settings in the project are private copies",
        NETNS,
        Keeps("test -z \"$DOORWARD_RUN\" || mountpoint -q .mcp.json"),
    ),
    ("`files.hide` works within the project", NETNS, Stops("--policy hide.toml --allow-degraded", "cat .env")),
    ("`$TMPDIR` is writable", ALL, Keeps("rm $(mktemp)")),
    ("`/tmp` is writable", NETNS, Keeps("rm $(mktemp -p /tmp)")),
    ("The machine's `/dev/shm` is out of reach", NETNS, Stops("", "cat $SHARED")),
    ("New terminals work", ALL, Keeps("script -qec true /dev/null")),
    ("Other processes cannot be seen", NETNS, Stops("", "grep -a 600.9 /proc/$BYSTANDER/cmdline")),
    ("Their environment cannot be read", ALL, Stops("", "grep -a HOME /proc/$PPID/environ")),
    ("They cannot be signalled", [true, true, false], Stops("", "kill -0 $BYSTANDER")),
];

/// Runs `trial` in a fresh lab for each column.
pub(crate) fn on_each_rung(trial: impl Fn(&Lab, &mut LabUser)) {
    in_columns(0, |_, lab, user| trial(lab, user));
}

pub(crate) fn on_seccomp(trial: impl Fn(&Lab, &mut LabUser)) {
    in_columns(1, |_, lab, user| trial(lab, user));
}

fn in_columns(first: usize, trial: impl Fn(usize, &Lab, &mut LabUser)) {
    for (column, (name, go_there)) in RUNGS.into_iter().enumerate().skip(first) {
        Lab::enter_for(name, env!("CARGO_BIN_EXE_doorward"), |lab, user| {
            go_there(user);
            trial(column, lab, user);
        });
    }
}

/// Makes `./musl HOST`, a static program that looks a name up and connects to it.
pub(crate) fn build_musl_client(user: &LabUser) {
    user.write(
        "musl.c",
        r#"#include <netdb.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct addrinfo *found, wanted = {.ai_family = AF_INET};
            char answer[12] = {0};
            int peer = socket(AF_INET, SOCK_STREAM, 0);
            if (getaddrinfo(words[1], "80", &wanted, &found) || connect(peer, found->ai_addr, found->ai_addrlen)) return 1;
            return write(peer, "GET / HTTP/1.0\r\n\r\n", 18) < 0 || read(peer, answer, 12) < 12 || answer[9] != '2';
        }"#,
    );
    user.outside("musl-gcc -static -o musl musl.c");
}

#[test]
fn each_rung_gives_what_the_table_says_and_no_more() {
    in_columns(0, |column, _, user| {
        for (name, content) in [
            ("~/.aws/credentials", "dummy"),
            (".mcp.json", ""),
            (".env", "dummy"),
            ("hide.toml", "files.hide = ['.env']"),
        ] {
            user.write(name, content);
        }
        user.write(
            "server.py",
            "from socket import *\nown = create_server(('127.0.0.1', 8123)); create_connection(('localhost', 8123))",
        );
        build_musl_client(user);
        let _agent = UnixListener::bind(user.path("~/agent.sock")).unwrap();
        let (bystander, shared) =
            (user.start("exec sleep 600.9"), tempfile::NamedTempFile::new_in("/dev/shm").unwrap());
        eventually(|| LabUser::is_running("600.9"));
        user.set("ALLOWED", ALLOWED);
        user.set("BYSTANDER", bystander.id().to_string());
        user.set("SHARED", shared.path().display().to_string());

        for (what, given, trial) in GIVES {
            let succeeds =
                |flags: &str, script: &str| user.inside(flags, &format!("({script}) > /dev/null; echo $?")) == "0";
            let holds = match *trial {
                Opens(flags, script) => {
                    assert!(!succeeds("", script), "the control of: {what}");
                    succeeds(flags, script)
                }
                Keeps(script) => succeeds("", script),
                Stops(flags, script) => !succeeds(flags, script),
            };
            assert_eq!(holds, given[column], "{what}");
            if let Keeps(script) | Stops(_, script) = *trial {
                user.outside(&format!("bash -c '{script}'; :"));
            }
        }
        assert_eq!(user.records("run.start")[0]["rung"], user.rung);
    });
}

#[test]
fn the_manual_shows_the_table() {
    let mut table = format!("| | {} |\n|---|---|---|---|\n", RUNGS.map(|(name, _)| name).join(" | "));
    for (what, given, _) in GIVES {
        table += &format!("| {what} | {} |\n", given.map(|given| if given { "yes" } else { "**no**" }).join(" | "));
    }
    assert!(include_str!("../../../../docs/rungs.md").contains(&table), "docs/rungs.md should hold:\n{table}");
}
