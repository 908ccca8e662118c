//! How a test gets a lab of its own, and what that lab has beyond a trial's.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Command, Stdio};
use std::{env, io, thread};

use super::{ALLOWED, ALLOWED_V6, BLACK_HOLE, Lab, LabUser};

const SEALED: &str = "DOORWARD_LAB";
const FINISHED: &str = "the trial ran to its end";

impl Lab {
    /// Runs the calling test again in namespaces of its own, where `trial` gets a fresh lab.
    pub fn enter(doorward: &str, trial: impl FnOnce(&Self, &mut LabUser)) {
        Self::enter_for("the trial", doorward, trial);
    }

    /// The same, for a test that enters several times. Each has a `purpose` of its own.
    pub fn enter_for(purpose: &str, doorward: &str, trial: impl FnOnce(&Self, &mut LabUser)) {
        if let Some(entered_for) = env::var_os(SEALED) {
            if entered_for != purpose {
                return;
            }
            let lab = Self::build(doorward.as_ref(), true).unwrap();
            lab.add_test_servers().unwrap();
            trial(&lab, &mut LabUser::new());
            return io::Write::write_all(&mut io::stdout(), FINISHED.as_bytes()).unwrap();
        }
        let output = Command::new(doorward)
            .args(["lab", "enter", "--seconds", &env::var("LAB_SECONDS").unwrap_or_else(|_| "240".into()), "--"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"])
            .env(SEALED, purpose)
            .env("RUST_BACKTRACE", "0")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if !output.status.success() || !out.contains(FINISHED) {
            eprintln!("{purpose} failed ({})\n{errors}", output.status);
            // A backtrace from here would only push the trial's own words out of the end of a log.
            std::panic::resume_unwind(Box::new(()));
        }
    }

    /// What only tests use, and not every machine could give.
    fn add_test_servers(&self) -> io::Result<()> {
        self.open_origin(ALLOWED_V6);
        for port in [80, 443] {
            // A listener whose queue is full drops what else comes.
            let hole = TcpListener::bind((BLACK_HOLE, port))?;
            rustix::net::listen(&hole, 0)?;
            #[expect(clippy::disallowed_methods, reason = "this is the lab's own listener")]
            std::mem::forget((TcpStream::connect(hole.local_addr()?)?, hole));
        }
        let (sink, witness) = (UdpSocket::bind((ALLOWED, 443))?, self.clone());
        thread::spawn(move || {
            while sink.recv(&mut [0; 64]).is_ok() {
                witness.witness(|seen| seen.datagrams += 1);
            }
        });
        Ok(())
    }
}
