//! Plans: several calls that are judged together before any is made, and made by their id alone.

use std::time::{Duration, Instant};

use policy::{Reason, Verdict};
use record::Event;
use sandbox::lock;
use serde_json::{Value, json};

use super::catalogue::ClientContext;
use super::judge::{Judgement, Stage};
use super::own_tools::{Refused, structured_result};
use super::state::{Guard, OwnAnswer, Plan};
use crate::call::Call;
use crate::call_line::{LineDetails, digest_of, recorded_values};
use crate::caller::{Caller, RequestInfo};
use crate::message::{Message, REFUSAL, truncate};
use crate::pass::Outgoing;

const MAX_STEPS: usize = 100;
const MAX_PLANS: usize = 32;
const PLAN_LIFETIME: Duration = Duration::from_secs(3600);

/// Writes a plan's closing line, however it ends.
struct Applying<'a> {
    guard: &'a Guard,
    call: &'a Call,
    id: &'a str,
    approval: Option<&'a str>,
    outcomes: Vec<Value>,
}

impl Drop for Applying<'_> {
    fn drop(&mut self) {
        let event = if self.outcomes.iter().all(|step| step["outcome"] == "done") { "applied" } else { "stopped" };
        // Each step that ran has its own line already.
        let _ = self.guard.note_plan(self.call, self.id, event, &self.outcomes, self.approval);
    }
}

impl Guard {
    fn steps_in(&self, plan: &Call) -> Result<Vec<Call>, Refused> {
        let step = |step: &Value| {
            let has_known_keys = step.as_object()?.keys().all(|key| key == "tool" || key == "arguments");
            let arguments = step.get("arguments").cloned().unwrap_or(json!({}));
            let name = step["tool"]
                .as_str()
                .filter(|name| has_known_keys && arguments.is_object() && !self.has_own_tool(name))?;
            Some(Call::of_tool(name.strip_prefix(&format!("{}/", self.name)).unwrap_or(name), &arguments))
        };
        let steps = plan.arguments()["steps"].as_array().filter(|steps| (1..=MAX_STEPS).contains(&steps.len()));
        steps.and_then(|steps| steps.iter().map(step).collect()).ok_or_else(|| {
            let why = format!(
                "`steps` must list 1 to {MAX_STEPS} calls of the server's tools, each with `tool` and `arguments`"
            );
            self.refused(plan, Reason::ArgumentRefused, why)
        })
    }

    fn judge_steps(&self, plan: &Call, steps: &[Call]) -> Result<Vec<Judgement>, Refused> {
        let generation = self.enforcer.generation();
        let judge = |(after, step): (usize, &Call)| {
            self.judge(&generation, step, Stage::Planned { after }).map_err(|refused| {
                self.refused(
                    plan,
                    refused.reason,
                    format!("step {}, {}: {}", after + 1, refused.target, refused.detail),
                )
            })
        };
        let judged = steps.iter().enumerate().map(judge).collect::<Result<_, _>>()?;
        let rates = Vec::from_iter(steps.iter().flat_map(|step| self.rates(&generation.policy, step)));
        let within = self.enforcer.within_rates(&rates, false);
        within
            .map(|()| judged)
            .map_err(|rate| self.refused(plan, Reason::LimitReached, format!("its steps together pass {rate}")))
    }

    pub(super) async fn plan(&self, call: &Call, request: &Message, caller: &Caller) -> Result<Message, OwnAnswer> {
        let deny = |refused| self.deny(call, refused, LineDetails::default()).answer(request);
        let mut steps = self.steps_in(call).map_err(deny)?;
        for step in &mut steps {
            self.look_up_definition(step, request, caller).await?;
        }
        let id =
            record::new_id().map_err(|error| deny(self.refused(call, Reason::RecordUnavailable, error.to_string())))?;
        let outcome = self.accept(call, &id, &steps).await;
        let (judged, approval) = outcome.map_err(|refused| {
            // Its refusal has a line of its own, which is the one that must be written.
            let _ = self.note_plan(call, &id, "refused", &self.describe(&steps, &[], true), None);
            deny(refused)
        })?;
        let details = LineDetails { plan: Some(&id), approval: approval.as_deref(), ..LineDetails::default() };
        let recorded = self.record(&self.enforcer.generation(), call, Verdict::Allow, details);
        let described = self.describe(&steps, &judged, true);
        recorded
            .and_then(|_| self.note_plan(call, &id, "accepted", &described, approval.as_deref()))
            .map_err(|it| it.answer(request))?;

        let shown = json!({ "id": id, "steps": self.describe(&steps, &judged, false) });
        let steps = steps.into_iter().zip(judged.into_iter().map(|judgement| judgement.questions)).collect();
        let mut plans = lock(&self.plans);
        plans.push_front(Plan { id, accepted_at: Instant::now(), steps, approval });
        plans.truncate(MAX_PLANS);
        Ok(structured_result(request, shown, false))
    }

    /// Returns once nothing refuses any step, and a person has approved if any step asks.
    async fn accept(&self, call: &Call, id: &str, steps: &[Call]) -> Result<(Vec<Judgement>, Option<String>), Refused> {
        let questions = |judged: &[Judgement]| {
            let each = judged.iter().enumerate().filter(|(_, judgement)| !judgement.questions.is_empty());
            Vec::from_iter(
                each.map(|(place, judgement)| format!("step {}: {}", place + 1, judgement.questions.join("; "))),
            )
            .join("; ")
        };
        loop {
            let judged = self.judge_steps(call, steps)?;
            let why = questions(&judged);
            if why.is_empty() {
                return Ok((judged, None));
            }
            let details = LineDetails { plan: Some(id), detail: Some(&why), ..LineDetails::default() };
            self.record(&self.enforcer.generation(), call, Verdict::Ask, details)?;
            let shown = Call::of_tool(&call.name, &json!({ "steps": self.describe(steps, &judged, false) }));
            let still_asks = || self.judge_steps(call, steps).is_ok_and(|now| questions(&now) == why);
            if let Some(approval) = self.ask_person(&shown, &why, still_asks).await? {
                return Ok((judged, Some(approval)));
            }
        }
    }

    /// The steps, and what they touch. The record has their values only if the policy asks for that.
    fn describe(&self, steps: &[Call], judged: &[Judgement], for_the_record: bool) -> Vec<Value> {
        let generation = self.enforcer.generation();
        let describe = |(place, step): (usize, &Call)| {
            let (name, traits) = (self.masked(&step.name), step.traits());
            let mut shown = json!({ "tool": truncate(&name, 300), "annotations": traits.words() });
            if let Some(judgement) = judged.get(place) {
                shown["verdict"] = json!(if judgement.questions.is_empty() { Verdict::Allow } else { Verdict::Ask });
            }
            if for_the_record {
                shown["arguments"] = digest_of(step.arguments()).into();
                if let Some(values) = recorded_values(&generation, step.arguments()) {
                    shown["values"] = values;
                }
            } else {
                shown["arguments"] = step.arguments().clone();
                shown["touches"] = json!(judged.get(place).map(|judgement| &judgement.touches));
            }
            shown
        };
        steps.iter().enumerate().map(describe).collect()
    }

    fn note_plan(
        &self,
        call: &Call,
        id: &str,
        event: &str,
        steps: &[Value],
        approval: Option<&str>,
    ) -> Result<(), Refused> {
        let (id, server, approval) = (id.into(), self.name.clone(), approval.map(Into::into));
        let noted =
            self.enforcer.log.append(&Event::Plan { id, server, event: event.into(), steps: steps.into(), approval });
        noted.map(drop).map_err(|error| self.refused(call, Reason::RecordUnavailable, error.to_string()))
    }

    fn take_plan(&self, call: &Call) -> Result<Plan, Refused> {
        if call.arguments().as_object().is_none_or(|arguments| arguments.keys().any(|key| key != "id")) {
            return Err(self.refused(call, Reason::ArgumentRefused, "it takes only the `id` of a plan"));
        }
        let mut plans = lock(&self.plans);
        let place = plans
            .iter()
            .position(|plan| call.arguments()["id"] == plan.id.as_str() && plan.accepted_at.elapsed() < PLAN_LIFETIME);
        let why = "no accepted plan has that id: each is good once, and for an hour";
        place.and_then(|place| plans.remove(place)).ok_or_else(|| self.refused(call, Reason::PlanRequired, why))
    }

    pub(super) async fn apply(&self, call: &Call, request: &Message, caller: &Caller) -> Result<Message, OwnAnswer> {
        let Plan { id, steps, approval, .. } =
            self.take_plan(call).map_err(|refused| self.deny(call, refused, LineDetails::default()).answer(request))?;
        let details = LineDetails { plan: Some(&id), approval: approval.as_deref(), ..LineDetails::default() };
        self.record(&self.enforcer.generation(), call, Verdict::Allow, details)
            .map_err(|refused| refused.answer(request))?;
        let outcomes = steps.iter().map(|(step, _)| json!({ "tool": step.name, "outcome": "not run" })).collect();
        let mut applying = Applying { guard: self, call, id: &id, approval: approval.as_deref(), outcomes };
        let (mut results, mut failure) = (Vec::new(), None);
        for ((mut step, answered), shown) in steps.into_iter().zip(&mut applying.outcomes) {
            // This is recorded if the client cancels during the step.
            shown["outcome"] = "cancelled".into();
            let stage = Stage::Applied { plan: &id, answered: &answered, approval: approval.as_deref() };
            let answer = self.run_step(&mut step, stage, request, caller).await;
            let result = answer.value.get("result").unwrap_or(&answer.value["error"]);
            let is_complete = result["resultType"].as_str().is_none_or(|kind| kind == "complete");
            let is_done = answer.value.get("error").is_none() && result["isError"] != true && is_complete;
            shown["outcome"] = if is_done { "done" } else { "failed" }.into();
            results.push(json!({ "tool": step.name, "result": result }));
            if !is_done {
                failure = Some(result["_meta"][REFUSAL].clone());
                break;
            }
        }
        let mut answer = structured_result(
            request,
            json!({ "id": id, "steps": applying.outcomes, "results": results }),
            failure.is_some(),
        );
        if let Some(reason) = failure.filter(Value::is_string) {
            answer.set(&["result", "_meta"], json!({ REFUSAL: reason }));
        }
        Ok(answer)
    }

    async fn run_step(&self, step: &mut Call, stage: Stage<'_>, request: &Message, caller: &Caller) -> Message {
        let planned = step.definition.clone();
        if self.look_up_definition(step, request, caller).await.is_err() {
            return self.refused(step, Reason::ToolChanged, "the server's list could not be read").answer(request);
        }
        if step.definition != planned {
            step.unpinned.get_or_insert_with(|| "it is not the tool that was planned".into());
        }
        let pass = match self.admit(step, stage).await {
            Ok(pass) => pass,
            Err(refused) => return refused.answer(request),
        };
        let (seq, context) = (pass.seq(), ClientContext::of(request, caller));
        let info = || RequestInfo {
            method: step.method.clone(),
            seq: Some(seq),
            is_stateless: request.is_stateless(),
            tool: step.definition.clone(),
        };
        let outgoing = Outgoing::plan_step(pass, self.new_request_id(), &context.meta);
        let (_, answer) = self.ask_server(outgoing, &context, Some(caller), info()).await;
        self.filter_content(answer, Some(&info()))
    }
}
