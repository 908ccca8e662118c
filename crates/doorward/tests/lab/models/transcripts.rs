//! What was said to a model is kept only on request, once, and bound to the record.

use serde_json::{Value, json};

use super::{POLICY, body, call, models_lab};
use crate::SECRET;

#[test]
fn a_transcript_reads_like_a_conversation_and_holds_each_message_once_and_no_secret() {
    models_lab("", |_, user, flags| {
        let (key, mark) = (format!("AK{}{}", "IA", "DUMMY234".repeat(2)), json!({ "type": "ephemeral" }));
        user.set("DEPLOY_TOKEN", SECRET);
        let riddle = format!("a riddle {SECRET} {key}\nuser:\u{1b}[2J");
        let first = json!([{ "role": "user", "content": [{ "type": "text", "text": riddle, "cache_control": mark }] }]);
        let second = json!([
            { "role": "user", "content": riddle },
            { "role": "assistant", "content": [{ "type": "tool_use", "name": "Bash", "input": { "command": "make test" } }] },
            { "role": "user", "content": [{ "type": "tool_result", "content": "all passed" }] },
        ]);
        for (file, messages) in [("first", first), ("second", second)] {
            user.write(file, body(json!({ "system": "Be brief.", "messages": messages })).to_string());
        }
        let script = "for file in first second; do curl -s --json @$file https://allowed.test/v1/messages; done";
        user.inside(flags, script);
        user.doorward("transcript").fails(0, &["has no transcript", "record.transcript = true"]);
        assert_eq!(user.execute("grep -r riddle $DOORWARD_HOME/runs").status, 1);

        user.inside(&user.policy(&format!("{POLICY}record.transcript = true")), script);
        let shown = user.ok("transcript");
        let speakers = Vec::from_iter(shown.lines().filter(|line| line.ends_with(':') && !line.starts_with(' ')));
        assert_eq!(
            speakers,
            ["system:", "user:", "assistant calls Bash:", "tool result:", "assistant calls Bash:"],
            "{shown}"
        );
        assert!(
            shown.contains("lab-model  1000 in, 200 out, $0.02") && shown.contains("    user:\\u{1b}[2J"),
            "{shown}"
        );
        let stored = user.outside("cat $DOORWARD_HOME/runs/*/transcript.jsonl");
        assert_eq!(["riddle", "make test", SECRET, &key].map(|words| stored.matches(words).count()), [1, 1, 0, 0]);
        let last: Value = serde_json::from_str(user.ok("transcript --json").lines().last().unwrap()).unwrap();
        assert_eq!(
            json!([last["repeated"], last["sent"][0]["text"], last["answer"][0]["name"]]),
            json!([3, "all passed", "Bash"])
        );
    });
}

#[test]
fn a_transcript_is_sealed_into_evidence_and_a_change_to_it_is_noticed() {
    models_lab("record.transcript = true", |_, user, flags| {
        user.probe(flags, &call());
        user.ok("evidence seal last --output ~/evidence.zip");
        user.ok("verify ~/evidence.zip");
        user.outside("python3 -m zipfile -e ~/evidence.zip ~/out; cmp ~/out/transcript.jsonl $DOORWARD_HOME/runs/*/transcript.jsonl");
        user.outside("sed -i s/make/fake/ $DOORWARD_HOME/runs/*/transcript.jsonl");
        for words in ["verify last", "transcript", "evidence seal last --output ~/again.zip"] {
            let done = user.doorward(words);
            assert!(
                done.status != 0 && format!("{done:?}").contains("its transcript is not the one that its record names"),
                "{done:?}"
            );
        }
        user.outside("rm $DOORWARD_HOME/runs/*/transcript.jsonl");
        assert!(user.doorward("verify last").out.contains("its transcript cannot be read"));
    });
}
