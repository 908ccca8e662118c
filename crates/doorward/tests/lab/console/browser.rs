//! Chromium, driven over WebDriver within the lab.

use std::io::Write;
use std::process::{Command, Stdio};

use prove::{LabUser, Live, eventually};
use serde_json::{Value, json};

const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --hide-scrollbars";

const BACKSPACE: &str = "\u{e003}";
const CONTROL: &str = "\u{e009}";
pub(super) const TAB: &str = "\u{e004}";
pub(super) const ENTER: &str = "\u{e007}";

pub(super) struct Browser {
    session: String,
    _driver: Live,
}

/// Null if the driver does not answer.
fn call(url: &str, body: &Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-s", "-m", "100", "--noproxy", "*", url]);
    curl.args(body.is_object().then_some(["--json", "@-"]).into_iter().flatten());
    let curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    _ = curl.stdin.as_ref().unwrap().write_all(body.to_string().as_bytes());
    serde_json::from_slice::<Value>(&curl.wait_with_output().unwrap().stdout).unwrap_or_default()["value"].take()
}

impl Browser {
    pub(super) fn open(user: &LabUser, link: &str) -> Self {
        let _driver = user.start("exec chromedriver --port=9515");
        eventually(|| call(&format!("{DRIVER}/status"), &Value::Null)["ready"] == true);
        let profile = format!("--user-data-dir={}", user.path("~/chromium").display());
        let options = json!({
            "goog:chromeOptions": { "args": Vec::from_iter(FLAGS.split_whitespace().chain([&*profile])) },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session = call(&format!("{DRIVER}/session"), &json!({ "capabilities": { "alwaysMatch": options } }));
        let id = session["sessionId"].as_str().unwrap_or_else(|| panic!("Chromium did not start: {session}"));
        let browser = Self { session: format!("{DRIVER}/session/{id}"), _driver };
        browser.look(1280, "light");
        browser.go(link);
        browser.sees("main", "Live runs");
        browser
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        let answer = call(&format!("{}/{command}", self.session), &body);
        assert!(answer["error"].is_null(), "{command} {body}: {}", answer["message"]);
        answer
    }

    pub(super) fn go(&self, url: &str) {
        self.send("url", json!({ "url": url }));
    }

    /// `path` is below the console at which the browser is.
    pub(super) fn visit(&self, path: &str) {
        self.go(&format!("{}/console{path}", self.value("location.origin").as_str().unwrap()));
    }

    /// Of each element that fits, with single spaces.
    pub(super) fn texts(&self, selector: &str) -> Vec<String> {
        let each = "it => it.innerText.trim().split(/\\s+/).join(' ')";
        serde_json::from_value(self.value(&format!("[...document.querySelectorAll({selector:?})].map({each})")))
            .unwrap_or_default()
    }

    /// Waits until those are the texts.
    #[track_caller]
    pub(super) fn lists(&self, selector: &str, wanted: &[&str]) {
        let mut last = None;
        eventually(|| {
            let found = self.texts(selector);
            if last.replace(found.clone()).as_ref() != Some(&found) {
                eprintln!("{selector} is {found:?}, and is to be {wanted:?}");
            }
            found == wanted
        });
    }

    /// An error's description, if the page was just going away.
    pub(super) fn value(&self, expression: &str) -> Value {
        call(
            &format!("{}/execute/sync", self.session),
            &json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    #[track_caller]
    pub(super) fn awaits(&self, condition: &str) {
        // Shown only if the trial fails.
        eprintln!("waiting for {condition}");
        eventually(|| self.value(condition) == true);
    }

    #[track_caller]
    pub(super) fn sees(&self, selector: &str, text: &str) {
        let mut last = Value::Null;
        eventually(|| {
            let found = self.value(&format!("document.querySelector({selector:?})?.innerText ?? 'absent'"));
            if std::mem::replace(&mut last, found.clone()) != found {
                eprintln!("waiting for {text:?} in {selector}: {:.600}", found.to_string());
            }
            found.as_str().is_some_and(|found| found.contains(text))
        });
    }

    /// With the mouse, as soon as the page lets it.
    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        eprintln!("clicking {selector}");
        eventually(|| {
            let wanted = json!({ "using": "css selector", "value": selector });
            let found = call(&format!("{}/element", self.session), &wanted);
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str();
            id.is_some_and(|id| call(&format!("{}/element/{id}/click", self.session), &json!({})).is_null())
        });
    }

    /// The middle of an element, once it is on the screen.
    pub(super) fn place_of(&self, selector: &str) -> Value {
        self.value(&format!(
            "(it => (it.scrollIntoView({{ block: 'nearest' }}), it = it.getBoundingClientRect(),
                [Math.round(it.x + it.width / 2), Math.round(it.y + it.height / 2)]))(document.querySelector({selector:?}))"
        ))
    }

    /// Whatever is there.
    pub(super) fn click_at(&self, place: &Value, times: usize) {
        let clicks =
            (0..times).flat_map(|_| ["pointerDown", "pointerUp"]).map(|kind| json!({ "type": kind, "button": 0 }));
        let moved = json!({ "type": "pointerMove", "x": place[0], "y": place[1], "duration": 0 });
        let actions = Vec::from_iter([moved].into_iter().chain(clicks));
        self.send("actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }));
    }

    /// Types over what a field has.
    pub(super) fn fill(&self, selector: &str, text: &str) {
        self.value(&format!("(it => (it.focus(), it.select()))(document.querySelector({selector:?}))"));
        self.press(&format!("{BACKSPACE}{}", text.replace('\n', ENTER)));
    }

    pub(super) fn press_with_control(&self, key: &str) {
        let strokes = [("keyDown", CONTROL), ("keyDown", key), ("keyUp", key), ("keyUp", CONTROL)];
        let strokes = strokes.map(|(kind, key)| json!({ "type": kind, "value": key }));
        self.send("actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }));
    }

    /// What axe finds serious or critical on the page.
    pub(super) fn barriers(&self) -> Value {
        let axe = concat!(env!("CARGO_TARGET_TMPDIR"), "/../mcp/node_modules/axe-core/axe.min.js");
        if self.value("'axe' in window") != true {
            self.send("execute/sync", json!({ "script": std::fs::read_to_string(axe).unwrap(), "args": [] }));
        }
        self.value(
            "axe.run({ preload: false, resultTypes: ['violations'] }).then(found => found.violations
                .filter(it => ['serious', 'critical'].includes(it.impact))
                .map(it => `${it.id}: ${it.nodes.slice(0, 3).map(node => node.target + ' ' + node.failureSummary)}`))",
        )
    }

    /// Into whatever has the focus.
    pub(super) fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.send(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    #[track_caller]
    pub(super) fn tab_to(&self, text: &str) {
        let is_there = |_| {
            self.press(TAB);
            self.value("document.activeElement.innerText") == text
        };
        assert!((0..60).any(is_there), "the Tab key never reaches {text:?}");
    }

    pub(super) fn look(&self, width: u32, scheme: &str) {
        let emulate = |what: &str, params| self.send("goog/cdp/execute", json!({ "cmd": what, "params": params }));
        let size = json!({ "width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": false });
        emulate("Emulation.setDeviceMetricsOverride", size);
        emulate(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    /// Keeps a picture of the page in the build's folder, for a person to look at.
    pub(super) fn picture(&self, name: &str) {
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
        let height = self.value("Math.min(document.documentElement.scrollHeight, 1800)");
        let clip = json!({ "x": 0, "y": 0, "width": self.value("innerWidth"), "height": height, "scale": 1 });
        let params = json!({ "captureBeyondViewport": true, "clip": clip });
        let picture = self.send("goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": params }));
        std::fs::create_dir_all(&folder).unwrap();
        let bytes = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, picture["data"].as_str().unwrap());
        std::fs::write(folder.join(format!("{name}.png")), bytes.unwrap()).unwrap();
    }

    /// Errors of scripts, loads that failed, and breaches of the content security policy.
    pub(super) fn complaints(&self) -> Vec<Value> {
        self.send("se/log", json!({ "type": "browser" })).as_array().unwrap().clone()
    }
}
