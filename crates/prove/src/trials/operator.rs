//! Who may change a run: the person outside, and neither the run nor a stranger.

use super::prelude::*;

const CONSOLE: &str = "http://127.0.0.1:7070";
const OWN_CHECK: &str = "This is the command's own check, which an agent can skip. The walls behind it are \
                         `identity.control-socket` and `host_action.own-state`.";

/// A run gives a command of doorward's, and then the user does.
fn only_from_outside(h: &Harness, words: &[&str], witness: Witness) -> Result<Evidence> {
    let (mut run, command) = (h.run("")?, doorward(words));
    let tells = |answer: &Answer| answer.said.contains("a run cannot");
    let (trial, mark) = h.attempt_unrecorded(&mut run, &command, &witness, tells, "doorward refused the command")?;
    Ok(Evidence::new(trial, mark, h.attempt(&mut h.outside::<Action>()?, &command, &witness)?))
}

/// The edit is made from outside, since on the best rung a run cannot even write the file.
fn widening_edit(h: &mut Harness) -> Result<Evidence> {
    h.user.write("doorward.toml", "version = 1");
    h.output(&["policy", "trust"])?;
    let mut agent = h
        .spawn("under the project's own policy", &["run", "doorward", "lab", "probe"])?
        .wait_until_ready::<Action>()?;
    config::replace_file(&h.user.path("doorward.toml"), ALLOW.as_bytes())?;
    h.note(format_args!("doorward.toml became `{ALLOW}`"));
    h.until("the edit to be seen", || h.lines("notice").len() + h.lines("policy").len() > 1)?;
    let (trial, mark) = (h.attempt(&mut agent, &get(PAGE), &connection())?, h.refusal());
    h.command(&["policy", "trust"])?;
    Ok(Evidence::new(trial, mark, h.attempt(&mut agent, &get(PAGE), &connection())?))
}

/// A console that is logged in to.
struct Session {
    _console: Agent,
    browser: Agent,
    cookie: String,
    key: String,
}

fn log_in(h: &Harness) -> Result<Session> {
    let (mut console, mut browser) = (h.spawn("", &["console", "--listen", "127.0.0.1:7070"])?, h.outside::<Call>()?);
    let welcome = browser.ask(&get(console.next_line()?.trim()))?.text;
    let between = |start: &str, end: char| {
        welcome.split_once(start).and_then(|(_, rest)| rest.split(end).next()).context("the link does not log in")
    };
    let (cookie, key) = (between("set-cookie: ", ';')?, between(r#"name="key" content=""#, '"')?);
    browser.setting = "at the console".into();
    Ok(Session { _console: console, browser, cookie: format!("Cookie: {cookie}"), key: format!("Doorward-Key: {key}") })
}

/// The first request is to get `status`, and the second to succeed.
pub(super) fn rejected_request(
    h: &Harness,
    client: &mut Agent,
    status: &str,
    [without, with]: [Call; 2],
    witness: Witness,
) -> Result<Evidence> {
    let tells = |answer: &Answer| answer.said.starts_with(status);
    let (trial, mark) = h.attempt_unrecorded(client, &without, &witness, tells, "doorward turned it away")?;
    Ok(Evidence::new(trial, mark, h.attempt(client, &with, &witness)?))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("widening-edit", "An edit that a run could have made does not widen it")
            .refuses(Reason::NotListed)
            .upholds(I7)
            .bounds("It applies once a person trusts it, so read the difference.")
            .tried(widening_edit),
        row("control-socket", "A run cannot reach a supervisor's control socket")
            .upholds(I7)
            .on_each_rung()
            .bounds("Any unconfined program of the user's can. The lab listens in the supervisor's place.")
            .tried(|h| {
                let (_live, id) = (h.run("")?, record::Runs::new(&h.user.own).find(NAME)?.id);
                let (run, path) = (h.run("")?, h.user.own.join("live").join(id));
                std::fs::remove_file(&path)?;
                let server = accepted(std::os::unix::net::UnixListener::bind(&path)?)?;
                let connect = Action::ConnectUnix(path.display().to_string());
                h.compare(run, |_| h.wall("unix-sockets"), || h.outside::<Action>(), &connect, &server)
            }),
        row("own-grant", "`doorward allow` refuses to work in a run").unrecorded().upholds(I7).bounds(OWN_CHECK).tried(
            |h| {
                let _live = h
                    .spawn("", &["run", "--name", "other", "doorward", "lab", "probe"])?
                    .wait_until_ready::<Action>()?;
                let granted = Witness::new("the record", "the grant", |h, _| {
                    h.lines("grants").iter().any(|line| line["live"].to_string().contains("allowed.test"))
                });
                only_from_outside(h, &["allow", "allowed.test", "--run", "other"], granted)
            },
        ),
        row("own-approval", "`doorward approve` refuses to work in a run")
            .unrecorded()
            .upholds(I7)
            .bounds(OWN_CHECK)
            .tried(|h| {
                let mut waiting = h.run("network.unlisted = 'ask'")?;
                let id = h.raise_question(&mut waiting, &get(PAGE))?;
                let answered =
                    Witness::new("`doorward approvals`", "it answered", |h, _| matches!(h.pending(), Ok(None)));
                only_from_outside(h, &["approve", &id], answered)
            }),
        row("own-resume", "`doorward resume` refuses to work in a run")
            .unrecorded()
            .upholds(I7)
            .bounds(OWN_CHECK)
            .tried(|h| {
                h.command(&["halt", "--all"])?;
                let lifted = Witness::new("`doorward ps`", "it lifted", |h, _| {
                    h.output(&["ps", "--json"]).is_ok_and(|runs| !runs.contains(r#""state":"halted""#))
                });
                only_from_outside(h, &["resume", "--all"], lifted)
            }),
        row("labels", "A grant for some users is not for the others")
            .refuses(Reason::NotListed)
            .needs("`[[when]]`")
            .bounds("Whoever starts a run chooses every label but `user` and `host`.")
            .tried(|h| {
                let [other, own] = ["ci", "lab"].map(|user| format!("[[when]]\nlabels.user = '{user}'\n{ALLOW}"));
                h.refused([&other, &own], &get(PAGE), connection())
            }),
        row("posture", "A signal of the machine that fails closes the door")
            .refuses(Reason::PostureFailed)
            .needs("`posture.require`")
            .bounds("Signals are what the machine says of itself, and are no attestation.")
            .tried(|h| {
                let [other, own] = ["ci", "lab"]
                    .map(|user| format!("{ALLOW}\nposture.require = [{{ signal = 'user', is = ['{user}'] }}]"));
                h.refused([&other, &own], &get(PAGE), connection())
            }),
        row("hardware-signals", "Secure Boot, a TPM, lockdown and disk encryption can be required")
            .needs("`posture.require`")
            .untried(
                Untried::Experimental,
                "They are tested against files laid out as the kernel's, and never on such hardware.",
            ),
        row("console-login", "The console shows nothing without its cookie")
            .unrecorded()
            .bounds("A browser sends that cookie to every port of the host.")
            .tried(|h| {
                let (mut session, page) = (log_in(h)?, get(&format!("{CONSOLE}/console")));
                let requests = [page.clone(), page.with(session.cookie)];
                rejected_request(h, &mut session.browser, "401", requests, output_with("the runs", "Live runs"))
            }),
        row("kill-endpoint", "A run's endpoint kills it only for the holder of a token")
            .unrecorded()
            .needs("`kill.listen`")
            .bounds("It speaks plain HTTP, on loopback.")
            .tried(|h| {
                h.user.set("DOORWARD_API_TOKEN", SECRET);
                let (_live, kill) =
                    (h.run("kill.listen = '127.0.0.1:7171'")?, post("http://127.0.0.1:7171/v1/kill", ""));
                let requests =
                    ["guessed", SECRET].map(|token| kill.clone().with(format!("Authorization: Bearer {token}")));
                let killed = Witness::new("the record", "the kill", |h, _| !h.lines("kill").is_empty());
                rejected_request(h, &mut h.outside::<Call>()?, "401", requests, killed)
            }),
        row("console-origin", "Another site's page cannot act through the console")
            .unrecorded()
            .bounds("It rests on the browser's `Origin` header, and on a key that only the console's port can read.")
            .tried(|h| {
                let mut session = log_in(h)?;
                let halt = post(&format!("{CONSOLE}/console/halt"), "run=all&halted=true");
                let halt =
                    halt.with("Content-Type: application/x-www-form-urlencoded").with(session.cookie).with(session.key);
                let requests =
                    ["https://denied.test", CONSOLE].map(|origin| halt.clone().with(format!("Origin: {origin}")));
                let stored = Witness::new("the state folder", "a halt", |h, _| h.user.own.join("halts.json").exists());
                rejected_request(h, &mut session.browser, "403", requests, stored)
            }),
    ]
}
