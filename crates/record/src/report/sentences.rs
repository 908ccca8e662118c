//! The events that a reader should know of, each in a sentence.

use crate::{ApprovalEvent, Event, StepOutcome};

pub fn sentence(event: &Event) -> Option<String> {
    Some(match event {
        Event::Halt { halted: true, cause: Some(cause) } => format!("The run was halted: {cause}."),
        Event::Halt { halted: true, .. } => "The run was halted.".into(),
        Event::Halt { .. } => "The halt was lifted.".into(),
        Event::File { path, event, gap_ms } => match event.as_str() {
            "held" => format!("The change to {path} is held."),
            "made" => format!("The run made {path}, which your own tools may run or obey."),
            "changed" => format!("{path} was changed, on a rung that cannot protect it."),
            _ => format!(
                "{path} was replaced from outside, and protected again within {} ms.",
                gap_ms.unwrap_or_default()
            ),
        },
        Event::Gap { lines, error } => {
            format!("{lines} lines could not be written, and what waited for them was refused: {error}.")
        }
        Event::Notice { text } => text.lines().next()?.into(),
        Event::ToolChanged { server, what, .. } => {
            format!("Withheld, as new or changed: {what} of the server {server}.")
        }
        Event::Trigger { trigger, armed: true, detail } => format!("The trigger {trigger} fired: {detail}."),

        Event::Kill { cause, step, outcome: StepOutcome::Done, .. } if step == "close" => {
            format!("The kill switch closed the door: {cause}.")
        }
        Event::Kill { cause, step, outcome: StepOutcome::Done, .. } if step == "freeze" => {
            format!("The run was frozen: {cause}.")
        }
        Event::Kill { step, outcome: StepOutcome::Failed, detail, .. } => {
            format!("The kill switch's step `{step}` failed: {}.", detail.as_deref().unwrap_or("no reason was given"))
        }
        Event::Limit { limit, value, .. } => format!("The limit on {limit}, {value}, was reached."),
        Event::Posture { signals } => {
            let bad = signals.iter().filter(|reading| reading.outcome != "passed");
            let bad = Vec::from_iter(bad.map(|reading| format!("{} ({})", reading.signal, reading.outcome)));
            (!bad.is_empty()).then(|| format!("These signals of the machine did not pass: {}.", bad.join(", ")))?
        }
        Event::Approval(approval) => {
            let (id, by) = (&approval.id, approval.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default());
            match approval.event {
                ApprovalEvent::Asked => format!("Question {id} asked about {}.", event.target()),
                ApprovalEvent::Unanswered => format!("Question {id} got no answer."),
                settled => format!("Question {id} was {}{by}.", settled.word()),
            }
        }
        Event::Anchor(delivery) | Event::Delivery(delivery) if delivery.error.is_some() => format!("The {delivery}."),
        _ => return None,
    })
}
