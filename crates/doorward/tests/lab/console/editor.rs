//! The rule editor.

use super::{Console, Page};
use crate::lab;

const BEFORE: &str = "# Why.\n[network]\nallow = [\n  \"allowed.test\", # The docs.\n]\n";

/// An editor with a file open.
struct Editor<'a> {
    console: &'a Console,
    file: String,
    mark: String,
}

impl<'a> Editor<'a> {
    fn on(console: &'a Console, page: &Page) -> Self {
        let [file, mark] = ["file", "mark"].map(|name| page.between(&format!(r#"name="{name}" value=""#), "\"").into());
        Self { console, file, mark }
    }

    fn send(&self, text: &str, save: bool) -> Page {
        self.console.user.write("~/draft", text);
        let fields =
            format!("-d file={} -d mark={} -d save={save} --data-urlencode text@$HOME/draft", self.file, self.mark);
        self.console.post("/egress", &fields)
    }
}

#[test]
fn a_change_is_reviewed_and_then_saved_with_its_comments() {
    lab(|_, user| {
        user.write("doorward.toml", BEFORE.replace('\n', "\r\n"));
        user.ok("policy trust");
        let (console, mut run) = (Console::open(user), user.shell("--allow neighbour.test"));
        run.ask("for host in allowed denied denied neighbour; do curl -s https://$host.test/; done");
        let page = console.get("/egress");
        page.says(200, &["# Why.", "# The docs.", "No difference in meaning"]);
        let editor = Editor::on(&console, &page);

        let wrong = BEFORE.replace("allowed.test", "*.com") + "alow = []\n";
        editor.send(&wrong, false).says(200, &["Line 4:", "Line 6:", "did you mean `allow`?"]);
        editor.send(&wrong, true).says(422, &["Line 4:"]);
        editor.send("use = ['nmp']", true).says(422, &["Line 1: unknown bundle `nmp`"]);
        editor.send("network.allow = ['localhost:*']", true).says(422, &["no localhost of its own"]);
        let after = BEFORE.replace("allowed.test", "denied.test");
        editor.send(&after, false).says(200, &["Wider denied.test", "Narrower allowed.test"]).says(
            200,
            &[
                "3 of 4 decisions in 1 run",
                "deny allowed.test:443 was allow",
                "allow denied.test:443 was deny, 2 times",
            ],
        );
        assert_eq!(user.read("doorward.toml").unwrap(), BEFORE.replace('\n', "\r\n"));
        assert_eq!(run.probe("https://denied.test/"), "403 not-listed");

        editor.send(&after, true).says(200, &["Saved."]);
        assert_eq!(user.read("doorward.toml").unwrap(), after.replace('\n', "\r\n"));
        assert_eq!(run.probe("https://denied.test/"), "200");
        assert_eq!(user.probe("", "https://allowed.test/"), "403 not-listed");
    });
}

#[test]
fn it_refuses_to_save_over_a_change_made_meanwhile() {
    lab(|_, user| {
        let console = Console::open(user);
        let mut editor = Editor::on(&console, &console.get("/egress"));
        user.ok("allow neighbour.test");
        let conflict = editor.send(BEFORE, true);
        conflict.says(409, &["changed meanwhile", "neighbour.test"]);
        assert_eq!(user.probe("", "https://neighbour.test/"), "200");

        editor.mark = conflict.between("data-mark=\"", "\"").into();
        editor.send(BEFORE, true).says(200, &["Saved."]);
        assert_eq!(user.probe("", "https://allowed.test/"), "200");
        // A comment is somebody's work too.
        let editor = Editor::on(&console, &console.get("/egress"));
        user.outside(&format!("echo '# Mine.' >> {}", editor.file));
        editor.send(BEFORE, true).says(409, &["changed meanwhile", "# Mine."]);
    });
}

#[test]
fn an_untrusted_edit_shows_as_part_of_the_change() {
    lab(|_, user| {
        user.write("doorward.toml", BEFORE);
        user.ok("policy trust");
        let planted = BEFORE.replace("[\n", "['denied.test', # </textarea><i>\n");
        user.write("doorward.toml", &planted);
        let console = Console::open(user);
        let page = console.get("/egress");
        page.says(200, &["not trusted as it stands", "Wider denied.test"]);
        assert!(!page.text.contains("<i>") && !page.words().contains("Wider allowed.test"));
        user.run("", "true").fails(125, &["has changed since it was trusted"]);
        Editor::on(&console, &page).send(&planted, true).says(200, &["Saved."]);
        assert_eq!(user.probe("", "https://denied.test/"), "200");
    });
}

#[test]
fn it_opens_only_files_that_runs_go_by() {
    lab(|_, user| {
        let (console, file) = (Console::open(user), user.write("named.toml", BEFORE).display().to_string());
        let path = format!("/egress?file={file}");
        console.get(&path).says(404, &["not a policy that a run goes by"]);
        let unasked = Editor { console: &console, file, mark: "absent".into() };
        unasked.send("version = 1", true).says(404, &["not a policy that a run goes by"]);

        let mut run = user.shell("--policy named.toml");
        let editor = Editor::on(&console, &console.comes_to_say(&path, "# The docs."));
        assert_eq!(run.probe("https://denied.test/"), "403 not-listed");
        editor.send(&BEFORE.replace("allowed", "denied"), true).says(200, &["Saved."]);
        assert_eq!(run.probe("https://denied.test/"), "200");

        user.outside("mkfifo doorward.toml");
        console.get("/egress").says(409, &["it is not a file"]);
    });
}
