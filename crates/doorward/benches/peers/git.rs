//! What a large push costs.

use crate::stage::{ORIGIN, Stage, compare};

/// Streams each request into `git http-backend`, as a forge does.
const SERVER: &str = r#"
import http.server, os, ssl, subprocess, sys
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        path, _, query = self.path.partition("?")
        env = dict(os.environ, GIT_PROJECT_ROOT=sys.argv[3], GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="lab", PATH_INFO=path,
                   QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("content-type", ""))
        git = subprocess.Popen(["git", "http-backend"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        git.stdin.write(self.rfile.read(int(self.headers.get("content-length", 0))))
        while "transfer-encoding" in self.headers and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            git.stdin.write(chunk)
        head, _, body = git.communicate()[0].partition(b"\r\n\r\n")
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n%s\r\n\r\n%s" % (len(body), head, body))
    do_POST = do_GET
server, context = http.server.ThreadingHTTPServer((sys.argv[2], 443), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"#;

/// A packed repository of 500 MB, so that git only copies what it sends. A fifth of its files are text.
pub(crate) fn push(stage: &mut Stage) -> String {
    stage.user.write("~/server.py", SERVER);
    stage.user.outside(
        "git init -q; for n in $(seq 400); do head -c 1000000 /dev/urandom > $n.bin; done
         for n in $(seq 100); do head -c 1000000 /dev/urandom | base64 > $n.txt; done
         git -c core.compression=1 add .; git commit -qm large; git repack -qad --window 0; git rm -qr .",
    );
    let certificate = stage.lab.certificate_file("origin.test");
    let server = format!("exec python3 ~/server.py {} {ORIGIN} /run/lab/www 2> /dev/null", certificate.display());
    stage.serve(&format!("{ORIGIN}:443"), &server);
    stage.user.set("DEPLOY_TOKEN", "dummy-7f3a9c1e5b2d4f6a8c0e");
    let run = format!(
        "doorward run -q --no-snapshot {} --",
        stage.user.policy("git.push = [{ repo = 'origin.test/app', branches = ['*'] }]")
    );
    let peak = std::cell::Cell::new(0.0_f64);
    let seconds = |before: &str| {
        stage.user.outside("rm -rf /run/lab/www/app.git; git init -q --bare /run/lab/www/app.git");
        let mut shell = stage.user.start(&format!("exec {before} bash"));
        let began = std::time::Instant::now();
        assert_eq!(shell.ask("git push -q https://origin.test/app.git HEAD:refs/heads/large && echo pushed"), "pushed");
        let took = began.elapsed().as_secs_f64();
        peak.set(peak.get().max(stage.figure(&format!("cat /proc/{}/status", shell.id()), "VmHWM:") / 1024.0));
        shell.finish();
        took
    };
    let times = compare("s", &[("doorward", &|| seconds(&run)), ("without", &|| seconds(""))]);
    format!("{times}; at most {:.0} MiB resident", peak.get())
}
