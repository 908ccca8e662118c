//! The console: its login here, and its pages in the files below.

#![expect(clippy::panic, clippy::print_stderr, reason = "a failed trial says what it was waiting for")]

mod allowing;
mod browser;
mod editor;
mod fleet;
mod journeys;
mod list;
mod looks;
mod pages;
mod protection;
mod rules;
mod whole_run;

use prove::{LabUser, Live};

use crate::{ALLOW, lab};

const ORIGIN: &str = "http://127.0.0.1:7070";

/// A console, and curl as the browser that logged in to it.
struct Console {
    user: LabUser,
    cookie: String,
    key: String,
    _process: Live,
}

struct Page {
    status: u16,
    /// With the headers.
    text: String,
}

impl Page {
    fn fetch(user: &LabUser, curl_arguments: &str) -> Self {
        let text = user.outside(&format!("curl -si -m 60 -H Expect: {curl_arguments}"));
        Self { status: text[9..12].parse().unwrap(), text }
    }

    fn between(&self, start: &str, end: &str) -> &str {
        let (_, rest) = self.text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {}", self.text));
        rest.split_once(end).unwrap().0
    }

    /// What a person reads: no tags, and single spaces.
    fn words(&self) -> String {
        let pieces = self.text.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
        Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
    }

    #[track_caller]
    fn says(&self, status: u16, phrases: &[&str]) -> &Self {
        let words = self.words();
        assert!(
            self.status == status && phrases.iter().all(|phrase| words.contains(phrase)),
            "wanted {status} with {phrases:?}: {words}"
        );
        self
    }
}

/// Returns the link that logs in, too.
fn start(user: &LabUser) -> (Live, String) {
    let mut process = user.start("exec doorward console --listen 127.0.0.1:7070");
    let link = process.until("\n");
    (process, link)
}

/// A console, and Chromium logged in to it.
fn in_chromium(user: &LabUser) -> (Live, browser::Browser) {
    let (console, link) = start(user);
    (console, browser::Browser::open(user, &link))
}

impl Console {
    fn open(user: &LabUser) -> Self {
        let (_process, link) = start(user);
        let welcome = Page::fetch(user, &format!("'{link}'"));
        let (cookie, key) = (welcome.between("set-cookie: ", ";"), welcome.between(r#"name="key" content=""#, "\""));
        Self { user: user.clone(), cookie: cookie.into(), key: key.into(), _process }
    }

    fn with_cookie(&self, path: &str, more: &str) -> Page {
        Page::fetch(&self.user, &format!("-b {} {more} '{ORIGIN}/console{path}'", self.cookie))
    }

    fn get(&self, path: &str) -> Page {
        self.with_cookie(path, "")
    }

    fn post(&self, path: &str, fields: &str) -> Page {
        self.with_cookie(path, &format!("-H 'Origin: {ORIGIN}' -H 'Doorward-Key: {}' {fields}", self.key))
    }

    /// Some things show only once a thread has found them out.
    #[track_caller]
    fn comes_to_say(&self, path: &str, phrase: &str) -> Page {
        let mut page = None;
        prove::eventually(|| page.insert(self.get(path)).words().contains(phrase));
        page.unwrap()
    }
}

/// The path of the last run's page, below the console's.
fn page_of_last(user: &LabUser) -> String {
    format!("/runs/{}", user.records("run.start")[0]["run"].as_str().unwrap())
}

#[test]
fn the_link_logs_in_once_and_nothing_opens_without_its_cookie() {
    lab(|_, user| {
        user.inside("", "true");
        let (run, (_process, link)) = (page_of_last(user), start(user));
        let evidence = format!("{run}/evidence");
        for path in ["", "/approvals", "/egress", &run, &evidence, "/login?token=0", "/login", "/unknown"] {
            for more in ["", "-d x", "-b doorward-7070=0"] {
                Page::fetch(user, &format!("{more} '{ORIGIN}/console{path}'")).says(401, &["not logged in"]);
            }
        }
        // A look at the headers does not spend the link.
        assert_eq!(Page::fetch(user, &format!("-I '{link}'")).status, 401);
        Page::fetch(user, &format!("-c jar '{link}'")).says(200, &["HttpOnly; SameSite=Strict"]);
        Page::fetch(user, &format!("'{link}'")).says(401, &["works once"]);
        Page::fetch(user, &format!("-L -b jar '{link}'")).says(303, &["Live runs"]);
        let policy = "content-security-policy: default-src 'none'; script-src 'self'; style-src 'self';";
        for path in ["", "/approvals", "/egress", &run] {
            let page = Page::fetch(user, &format!("-b jar {ORIGIN}/console{path}"));
            page.says(200, &[policy, "frame-ancestors 'none'", "cache-control: no-store"]);
            assert!(!page.text.contains("unsafe-") && !page.text.contains("://"), "{}", page.text);
        }
    });
}

#[test]
fn another_host_or_origin_is_refused_and_the_cookie_alone_changes_nothing() {
    lab(|_, user| {
        let (console, mut run) = (Console::open(user), user.shell(ALLOW));
        console.with_cookie("", "-H 'Host: denied.test:7070'").says(421, &["s host"]);
        console.with_cookie("", "-H 'Host: localhost:7070'").says(200, &["Live runs"]);
        console.with_cookie("", "-H 'Sec-Fetch-Site: same-site'").says(403, &["another origin"]);
        let halt = "-d run=all -d halted=true";
        for origin in ["https://denied.test", "http://127.0.0.1:3000", "null"] {
            let more = format!("-H 'Origin: {origin}' -H 'Doorward-Key: {}' {halt}", console.key);
            console.with_cookie("/halt", &more).says(403, &["another origin"]);
        }
        for key in ["", "-H 'Doorward-Key: 0'"] {
            console.with_cookie("/halt", &format!("-H 'Origin: {ORIGIN}' {key} {halt}")).says(400, &["key is missing"]);
        }
        for path in ["", "/approvals", "/egress", "/login", "/assets/login.js", &page_of_last(user)] {
            assert!(!console.get(path).text.contains(&console.key), "the cookie reads the key at {path}");
        }
        assert_eq!(run.probe("https://allowed.test/"), "200");
        console.post("/halt", halt).says(200, &["1 of 1 live runs are halted"]);
        assert_eq!(run.probe("https://allowed.test/"), "403 halted");
    });
}

#[test]
fn a_second_press_resumes_nothing_and_resume_all_leaves_a_run_that_was_halted_by_itself() {
    lab(|_, user| {
        let ((_console, link), mut other) = (start(user), user.shell(ALLOW));
        let (mut run, browser) = (user.shell(ALLOW), browser::Browser::open(user, &link));
        let mut outcomes = || [&mut run, &mut other].map(|run| run.probe("https://allowed.test/"));
        browser.go(&format!("{ORIGIN}/console{}", page_of_last(user)));
        for (button, shown, wanted) in [
            ("#heading [name=halted]", "Nothing passes", ["403 halted", "200"]),
            ("#top [name=halted]", "Every run is halted", ["403 halted"; 2]),
        ] {
            for _ in 0..2 {
                browser.value("toasts.replaceChildren()");
                browser.click(button);
                browser.sees("#toasts", "live runs are halted");
                browser.sees("main", shown);
                assert_eq!(outcomes(), wanted);
            }
        }
        let is_ignored = "!document.querySelector('#resume-all')
            .dispatchEvent(new MouseEvent('click', { detail: 2, bubbles: true, cancelable: true }))";
        assert_eq!(browser.value(is_ignored), true);
        browser.click("#resume-all");
        browser.sees("#toasts", "resumed; 1 of 2");
        assert_eq!(outcomes(), ["403 halted", "200"]);
        browser.click("#resume button");
        browser.sees("#toasts", "resumed; 0 of 2");

        user.outside("doorward halt --label team=a; doorward halt --run last");
        browser.click("#lift");
        browser.click("#lift-every .danger");
        browser.awaits("!document.querySelector('#lift')");
        assert_eq!(outcomes(), ["200"; 2]);
    });
}

#[test]
fn it_listens_only_on_loopback_and_out_of_the_reach_of_runs() {
    lab(|_, user| {
        for address in ["0.0.0.0:7070", "[::]:7070", &format!("{}:7070", prove::MACHINE)] {
            user.doorward(&format!("console --listen {address}")).fails(2, &["only on loopback", "ssh -L"]);
        }
        user.doorward("console --listen soon").fails(2, &["such as 127.0.0.1:7070"]);
        user.run("", "doorward console").fails(2, &["a run cannot open the console"]);
        let mut earlier = user.shell("--allow localhost:7070 --allow localhost:8080");
        let _console = Console::open(user);
        user.doorward("console --listen localhost:7070").fails(2, &["cannot listen on 127.0.0.1:7070", "another port"]);
        assert_eq!(earlier.probe(&format!("{ORIGIN}/console")), "403 forbidden-address");
        assert_eq!(earlier.probe("http://127.0.0.1:8080/"), "200");
        let link = user.start("exec doorward console").until("\n");
        Page::fetch(user, &format!("'{link}'")).says(200, &["You are logged in"]);
    });
}
