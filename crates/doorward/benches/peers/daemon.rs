//! What `doorward serve` costs.

#![expect(clippy::disallowed_methods, reason = "these are the clients, in the lab")]

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::stage::{ORIGIN, Stage, compare, memory_of};

const CLIENTS: usize = 16;
const TUNNELS_EACH: usize = 625;
const RUNS: usize = 1000;
const IDLE_EACH: usize = 10;

/// Its HTTP door is at `port`. Returns its process's id, and the `CONNECT` of each of so many runs.
fn start_daemon(stage: &mut Stage, port: u16, runs: usize) -> (u32, Vec<Vec<u8>>) {
    stage.user.set("DOORWARD_API_TOKEN", "dummy-operator-token");
    let routes = format!("127.0.0.1:{}", port + 1);
    let process = stage
        .serve(&routes, &format!("DOORWARD_HOME=~/{port} exec doorward serve --http {port} --api {routes} 2> log"));
    prove::eventually(|| stage.user.execute(&format!("curl -sf {routes}/healthz")).status == 0);
    let answers = stage.user.outside(&format!(
        r#"curl -sf -X PUT -H "Authorization: Bearer $DOORWARD_API_TOKEN" '{routes}/v1/runs/job-[1-{runs}]' \
           --json '{{"policy": {{"network": {{"allow": ["origin.test"]}}}}}}' | jq -r '.name + ":" + .token'"#
    ));
    let connect = |login: &str| {
        let login = BASE64_STANDARD.encode(login);
        format!(
            "CONNECT origin.test:443 HTTP/1.1\r\nHost: origin.test:443\r\nProxy-Authorization: Basic {login}\r\n\r\n"
        )
    };
    (process, answers.lines().map(|login| connect(login).into()).collect())
}

fn client_hello() -> Vec<u8> {
    let config = Arc::new(http_client::tls_trusting(None).unwrap());
    let (mut client, mut hello) =
        (rustls::ClientConnection::new(config, "origin.test".try_into().unwrap()).unwrap(), Vec::new());
    client.write_tls(&mut hello).map(|_| hello).unwrap()
}

fn check_welcome(answer: &[u8]) -> io::Result<()> {
    let is_welcome = answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(b"\r\n\r\n");
    if is_welcome { Ok(()) } else { Err(io::Error::other(String::from_utf8_lossy(answer).into_owned())) }
}

/// Each is opened, carries a TLS hello out and 1 KiB back, and is closed. The clients and the origin share
/// one thread, and do no cryptography, so that the proxy is what is measured.
pub(crate) fn tunnels(stage: &mut Stage) -> String {
    let (connect, hello) = (start_daemon(stage, 3128, 1).1.remove(0), client_hello());
    stage.squid();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let origin = runtime.block_on(tokio::net::TcpListener::bind((ORIGIN, 443))).unwrap();
    runtime.spawn(async move {
        while let Ok((mut peer, _)) = origin.accept().await {
            tokio::spawn(async move {
                let _hello = peer.read(&mut [0; 2048]).await?;
                peer.write_all(&[0; 1024]).await
            });
        }
    });
    let client = async |port: u16, connect: Vec<u8>, hello: Vec<u8>| {
        for _ in 0..TUNNELS_EACH {
            let (mut tunnel, mut answer) = (tokio::net::TcpStream::connect(("127.0.0.1", port)).await?, [0; 1024]);
            tunnel.write_all(&connect).await?;
            let length = tunnel.read(&mut answer).await?;
            check_welcome(&answer[..length])?;
            tunnel.write_all(&hello).await?;
            tunnel.read_exact(&mut answer).await?;
        }
        io::Result::Ok(())
    };
    let rate = |port| {
        let (began, _entered) = (Instant::now(), runtime.enter());
        let clients = JoinSet::from_iter((0..CLIENTS).map(|_| client(port, connect.clone(), hello.clone())));
        runtime.block_on(clients.join_all()).into_iter().for_each(Result::unwrap);
        (CLIENTS * TUNNELS_EACH) as f64 / began.elapsed().as_secs_f64()
    };
    compare("a second", &[("doorward", &|| rate(3128)), ("squid", &|| rate(9003))])
}

/// A tunnel takes two descriptors. Where one process may not have so many, the runs are spread over
/// several daemons, and all of them count.
pub(crate) fn idle(stage: &mut Stage) -> String {
    sandbox::raise_descriptor_limit();
    let limit = stage.figure("echo limit $(ulimit -Hn)", "limit") as usize;
    let (daemons, hello) = ((3 * RUNS * IDLE_EACH).div_ceil(limit), client_hello());
    // The origin's sockets are another process's, for the same reason.
    let holding = format!(
        "import resource, socket\nresource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))\n\
         server, held = socket.create_server(('{ORIGIN}', 443)), []\n\
         while True:\n held.append(server.accept()[0])\n if held[-1].recv(2048): held[-1].send(bytes(1024))"
    );
    stage.user.write("origin.py", holding);
    stage.serve(&format!("{ORIGIN}:443"), "exec python3 origin.py");
    let (mut held, mut processes) = (Vec::new(), Vec::new());
    for port in (3128..).step_by(2).take(daemons) {
        let (process, connects) = start_daemon(stage, port, RUNS.div_ceil(daemons));
        for connect in connects.iter().flat_map(|connect| [connect; IDLE_EACH]) {
            let (mut tunnel, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 1024]);
            let length = tunnel.write_all(connect).and_then(|()| tunnel.read(&mut answer)).unwrap();
            check_welcome(&answer[..length]).unwrap();
            tunnel.write_all(&hello).and_then(|()| tunnel.read_exact(&mut answer)).unwrap();
            held.push(tunnel);
        }
        processes.push(process);
    }
    let megabytes = processes.iter().map(|process| memory_of(*process, "Rss").unwrap()).sum::<f64>() / 1e6;
    format!("doorward {megabytes:.0} MB resident for {} tunnels over {RUNS} runs, in {daemons} processes", held.len())
}
