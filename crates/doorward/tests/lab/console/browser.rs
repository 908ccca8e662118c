//! Chromium, driven over WebDriver within the lab.

use std::process::Command;

use prove::{LabUser, Live, eventually};
use serde_json::{Value, json};

const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --hide-scrollbars";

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
    curl.args(body.is_object().then(|| ["--json".into(), body.to_string()]).into_iter().flatten());
    serde_json::from_slice::<Value>(&curl.output().unwrap().stdout).unwrap_or_default()["value"].take()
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
        self.awaits(&format!("document.querySelector({selector:?})?.innerText.includes({text:?})"));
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
