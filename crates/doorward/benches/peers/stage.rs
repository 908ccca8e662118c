//! The servers that the measures share, and how rounds become figures.

use prove::{Lab, LabUser, Live, eventually};

/// Where nginx and the benchmark's own servers listen, as `origin.test`.
pub(crate) const ORIGIN: &str = "192.31.196.12";
const ROUNDS: usize = 5;

pub(crate) struct Stage {
    pub lab: Lab,
    pub user: LabUser,
    /// They end with the lab.
    servers: Vec<Live>,
}

/// A name, and one round of its measure.
pub(crate) type Entrant<'a> = (&'a str, &'a dyn Fn() -> f64);

impl Stage {
    pub(crate) fn new(lab: &Lab, user: &LabUser) -> Self {
        lab.name("origin.test", &[ORIGIN]);
        // Or the ports would run out.
        std::fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0").unwrap();
        let mut user = user.clone();
        let peers = concat!(env!("CARGO_TARGET_TMPDIR"), "/../peers");
        user.set("PATH", format!("{}:/usr/sbin:{peers}/node_modules/.bin:{peers}/python/bin", user.env["PATH"]));
        Self { lab: lab.clone(), user, servers: Vec::new() }
    }

    /// Returns its process's id, once it listens at `address`.
    pub(crate) fn serve(&mut self, address: &str, script: &str) -> u32 {
        let mut server = self.user.start(script);
        eventually(|| {
            assert!(!server.has_ended(), "{script}");
            self.user.execute(&format!(": > /dev/tcp/{}", address.replace(':', "/"))).status == 0
        });
        self.servers.push(server);
        self.servers[self.servers.len() - 1].id()
    }

    pub(crate) fn nginx(&mut self, address: &str, servers: &str) {
        let (name, certificate) = (address.replace(':', "-"), self.lab.certificate_file("origin.test"));
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {name}-{kind};"));
        let (folders, certificate) = (folders.concat(), certificate.display());
        self.user.write(
            &format!("{name}.conf"),
            format!(
                "daemon off; pid {name}.pid; events {{ worker_connections 4096; }}
                 http {{ access_log off; keepalive_requests 10000000; {folders}
                         ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {certificate}; {servers} }}"
            ),
        );
        self.serve(address, &format!("exec nginx -e stderr -p . -c {name}.conf"));
    }

    /// It answers every request with 1 KiB.
    pub(crate) fn nginx_as_origin(&mut self) {
        let answer = "x".repeat(1024);
        let server =
            format!("server {{ listen {ORIGIN}:80 backlog=4096; listen {ORIGIN}:443 ssl; return 200 {answer}; }}");
        self.nginx(&format!("{ORIGIN}:443"), &server);
    }

    /// At 127.0.0.1:9002, with kept connections to the origin.
    pub(crate) fn nginx_reencrypting(&mut self) {
        let servers = format!(
            r#"upstream origin {{ server {ORIGIN}:443; keepalive 64; keepalive_requests 10000000; }}
               proxy_http_version 1.1; proxy_set_header Connection ""; proxy_ssl_protocols TLSv1.3;
               proxy_request_buffering off; client_body_buffer_size 256k;
               server {{ listen 127.0.0.1:9002 ssl; location / {{ proxy_pass https://origin; }} }}"#
        );
        self.nginx("127.0.0.1:9002", &servers);
    }

    /// At 127.0.0.1:9001, splicing to one port of the origin.
    pub(crate) fn haproxy(&mut self, port: u16) -> u32 {
        let settings = format!(
            "global\n maxconn 2048\nlisten one\n mode tcp\n option splice-auto\n timeout connect 5s\n timeout client 1m\n \
             timeout server 1m\n bind 127.0.0.1:9001\n server origin {ORIGIN}:{port}\n"
        );
        self.user.write("haproxy.cfg", settings);
        self.serve("127.0.0.1:9001", "exec haproxy -db -f haproxy.cfg")
    }

    /// At 127.0.0.1:9003, with one rule, its access log and no cache.
    pub(crate) fn squid(&mut self) -> u32 {
        let folder = self.user.project.display();
        self.user.write(
            "squid.conf",
            format!(
                "http_port 127.0.0.1:9003\nacl origin dstdomain origin.test\nhttp_access allow origin\ncache deny all\n\
                 cache_mem 0\nmax_filedescriptors 4096\npid_filename none\npinger_enable off\nvisible_hostname lab\n\
                 access_log daemon:{folder}/access.log\ncache_log {folder}/cache.log\n"
            ),
        );
        self.serve("127.0.0.1:9003", "exec squid -N -f squid.conf")
    }

    /// The start of a command line that runs the rest in sandbox-runtime.
    pub(crate) fn sandbox_runtime(&self) -> &'static str {
        let network = r#""network": {"allowedDomains": ["origin.test"], "deniedDomains": []}"#;
        self.user.write(
            "srt.json",
            format!(r#"{{{network}, "filesystem": {{"denyRead": [], "allowWrite": ["."], "denyWrite": []}}}}"#),
        );
        "srt --settings srt.json --"
    }

    /// The median of so many runs of a command, in milliseconds. `before` prepares its shell.
    pub(crate) fn time(&self, before: &str, runs: u32, command: &str) -> f64 {
        let timed =
            format!("hyperfine -N --warmup 2 --runs {runs} --export-json ~/times.json '{command}' > /dev/null 2>&1");
        self.figure(&format!("{before} {timed}; echo median $(jq '.results[0].median * 1000' ~/times.json)"), "median")
    }

    /// By h2load, behind the command `before`. Every request must succeed.
    pub(crate) fn requests_a_second(&self, before: &str, count: u32, arguments: &str) -> f64 {
        let load = format!("{before} h2load --h1 -n {count} {arguments} > load.out; grep -q ' {count} 2xx' load.out");
        self.figure(&format!("{load}; grep ^finished load.out"), ", ")
    }

    /// The number that follows `before` in what a script prints.
    pub(crate) fn figure(&self, script: &str, before: &str) -> f64 {
        let out = self.user.outside(script);
        let after = out.split_once(before).and_then(|(_, after)| after.split_whitespace().next()?.parse().ok());
        after.ok_or(out).unwrap()
    }
}

/// The median of each over interleaved rounds, and the first one's ratio to each of the others.
pub(crate) fn compare(unit: &str, entrants: &[Entrant<'_>]) -> String {
    let mut rounds = vec![Vec::new(); entrants.len()];
    for _ in 0..ROUNDS {
        rounds.iter_mut().zip(entrants).for_each(|(figures, (_, round))| figures.push(round()));
    }
    rounds.iter_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
    let own = rounds[0][ROUNDS / 2];
    let peers = entrants.iter().zip(&rounds).skip(1).map(|((name, _), figures)| (name, figures[ROUNDS / 2]));
    let peers = peers.map(|(name, figure)| format!("; {name} {figure:.1}, ratio {:.2}", own / figure));
    format!("{} {own:.1} {unit}{}", entrants[0].0, String::from_iter(peers))
}

/// One of the sizes that `/proc` gives for a process, in bytes. `None` if it has ended.
pub(crate) fn memory_of(process: u32, size: &str) -> Option<f64> {
    let sizes = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
    let line = sizes.lines().find_map(|line| line.strip_prefix(size)?.strip_prefix(':')).unwrap();
    Some(line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0)
}
