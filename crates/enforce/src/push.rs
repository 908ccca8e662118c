//! Decides a git push by its refs, and gives it its one line in the record.

use std::sync::{Arc, Mutex, OnceLock};

use http::request::Parts;
use policy::{Decision, Floor, GitWrite, Question, Reason, RefUpdate, Request, Verdict};
use record::{ApprovalTarget, Event};
use sandbox::lock;

use crate::approvals::subject::{ApprovalSubject, QuestionDetails};
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::pass::Pass;
use crate::refusal::Refusal;

/// All are judged, and so many are recorded.
const MAX_REFS_RECORDED: usize = 1000;
const MAX_REFS_SHOWN: usize = 20;

pub struct Push {
    pass: Arc<Pass>,
    method: http::Method,
    path: String,
    refs: Vec<RefUpdate>,
    approval: OnceLock<String>,
    /// Taken when it is written.
    line: Mutex<Option<record::Push>>,
}

impl Enforcer {
    /// What the policy says of a request as a whole. This decides nothing, and is not recorded.
    pub(crate) fn preview<'g>(
        &self,
        generation: &'g Generation,
        pass: &Pass,
        method: &str,
        path: &str,
    ) -> Decision<'g> {
        let (request, resolved) = (Request::new(method, path, true), pass.route.addresses.first().copied());
        let question = Question { host: &pass.host, port: pass.port, resolved, request: Some(&request) };
        self.judge_with(generation, &question, &Floor::default(), &pass.consents)
    }

    /// Whether it would pass with nobody asked.
    pub fn would_pass(&self, pass: &Pass, head: &Parts) -> bool {
        let generation = self.generation();
        !generation.ever_asks && self.preview(&generation, pass, head.method.as_str(), head.uri.path()).passes()
    }

    /// Whether the policy leaves it unlisted, and no rule speaks against it.
    pub fn is_unlisted(&self, pass: &Pass, head: &Parts) -> bool {
        let generation = self.generation();
        let decision = self.preview(&generation, pass, head.method.as_str(), head.uri.path());
        matches!(decision.reason, Some(Reason::NotListed | Reason::Denied)) && decision.entry.is_none()
    }

    pub fn bounds_pushes(&self) -> bool {
        self.generation().policy.bounds_pushes()
    }

    /// For a request that asks LFS where to upload.
    pub fn judge_lfs_upload(&self, pass: &Pass, head: &Parts) -> Result<(), Refusal> {
        let decision = self.generation().policy.judge_push(&pass.host, pass.port, head.uri.path(), &[]);
        match decision.verdict {
            Verdict::Deny => Err(self.refuse_request(pass, head, Reason::RefRefused, &decision.detail)),
            _ => Ok(()),
        }
    }
}

impl Push {
    pub fn new(pass: &Arc<Pass>, head: &Parts, refs: Vec<RefUpdate>) -> Self {
        let (scanner, path) = (pass.enforcer.generation().scanner(), head.uri.path());
        let shown = |text: &str| {
            let text = scanner.masked(text);
            text[..text.floor_char_boundary(1024)].to_owned()
        };
        let place = pass.host.with_port(pass.port);
        let repo = GitWrite::at(path).map_or(path.into(), |(_, repo)| repo);
        let masked = |it: &RefUpdate| RefUpdate { name: shown(&it.name), old: shown(&it.old), new: shown(&it.new) };
        let line = record::Push {
            of: pass.seq(),
            repo: shown(&format!("{}{repo}", place.strip_suffix(":443").unwrap_or(&place))),
            refs: refs.iter().take(MAX_REFS_RECORDED).map(masked).collect(),
            more_refs: refs.len().checked_sub(MAX_REFS_RECORDED).filter(|more| *more > 0),
            verdict: Verdict::Allow,
            reason: None,
            detail: None,
            approval: None,
            caller: pass.enforcer.caller(Some(&pass.client), None),
        };
        let (pass, method, line) = (pass.clone(), head.method.clone(), Mutex::new(Some(line)));
        Self { pass, method, path: path.into(), refs, approval: OnceLock::new(), line }
    }

    pub fn refuse(&self, reason: Reason, detail: &str) -> Refusal {
        let enforcer = &self.pass.enforcer;
        let path = enforcer.generation().scanner().masked(&self.path).into_owned();
        enforcer.refuse_for(self.pass.request_subject(&self.method, &path, None), reason, detail)
    }

    /// By the policy in force now. It is the reason to ask, if there is one.
    fn judge_refs(&self) -> Result<Option<String>, Refusal> {
        let decision =
            self.pass.enforcer.generation().policy.judge_push(&self.pass.host, self.pass.port, &self.path, &self.refs);
        match decision.verdict {
            Verdict::Deny => Err(self.refuse(Reason::RefRefused, &decision.detail)),
            verdict => Ok((verdict == Verdict::Ask).then_some(decision.detail)),
        }
    }

    /// Call it before the request is decided, which must follow.
    pub async fn judge(&self) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        while let Some(why) = self.judge_refs()? {
            let generation = enforcer.generation();
            // Nobody is asked about what will be refused anyway.
            let request = enforcer.preview(&generation, &self.pass, self.method.as_str(), &self.path);
            if request.verdict == Verdict::Deny && request.enforced {
                break;
            }
            let is_current = || enforcer.generation().number == generation.number && enforcer.blocked_by().is_none();
            let answer = enforcer.consult(self.question(&generation, &why), is_current).await;
            if let Some(consent) = answer.map_err(|no| self.refuse(no.reason, &no.detail))? {
                self.approval.get_or_init(|| consent.id.to_string());
                break;
            }
        }
        Ok(())
    }

    fn question(&self, generation: &Generation, why: &str) -> ApprovalSubject {
        let (scanner, repo) =
            (generation.scanner(), lock(&self.line).as_ref().map(|it| it.repo.clone()).unwrap_or_default());
        let names = Vec::from_iter(self.refs.iter().map(ToString::to_string));
        let more = names.len().saturating_sub(MAX_REFS_SHOWN);
        let mut what = format!("push {repo} {}", names[..names.len() - more].join(" "));
        what.extend((more > 0).then(|| format!(" and {more} more")));
        let ranges =
            self.refs.iter().take(MAX_REFS_SHOWN).map(|it| format!("{:.12}..{:.12} {}", it.old, it.new, it.name));
        let target = ApprovalTarget {
            host: Some(scanner.masked(&self.pass.host.to_string()).into()),
            port: Some(self.pass.port),
            method: Some(self.method.to_string()),
            path: Some(scanner.masked(&self.path).into()),
            ..ApprovalTarget::default()
        };
        let body = Some(scanner.masked(&Vec::from_iter(ranges).join(", ")).into());
        ApprovalSubject {
            what: scanner.masked(&what).into(),
            why: scanner.masked(why).into(),
            about: QuestionDetails { target, body, ..QuestionDetails::default() },
            scope: format!("push {repo} {}", names.join(" ")),
            fingerprint: None,
            always: None,
        }
    }

    /// Call it once all of it is scanned, before the last of it leaves. A long push may have outlived its policy.
    pub fn record_allowed(&self) -> Result<(), Refusal> {
        if self.judge_refs()?.is_some() && self.approval.get().is_none() {
            return Err(self.refuse(Reason::RefRefused, "the policy has come to ask about it, so push again"));
        }
        self.record(None, None).map_err(|error| self.refuse(Reason::RecordUnavailable, &error.to_string()))?;
        self.pass.enforcer.log.count_push();
        Ok(())
    }

    pub fn record_refused(&self, refusal: &Refusal) {
        // The refusal has a line of its own, and holds whether or not this one is written.
        let _ = self.record(Some(refusal.reason), refusal.detail.clone());
    }

    fn record(&self, reason: Option<Reason>, detail: Option<String>) -> std::io::Result<()> {
        let Some(line) = lock(&self.line).take() else { return Ok(()) };
        let verdict = if reason.is_some() { Verdict::Deny } else { Verdict::Allow };
        let line = record::Push { verdict, reason, detail, approval: self.approval.get().cloned(), ..line };
        self.pass.enforcer.log.append(&Event::Push(line.into())).map(drop)
    }
}

impl Drop for Push {
    fn drop(&mut self) {
        let line = lock(&self.line).take();
        let cut_short = |line| record::Push {
            verdict: Verdict::Deny,
            detail: Some("it ended before all of it was sent".into()),
            ..line
        };
        line.into_iter().for_each(|line| self.pass.enforcer.log.note(&Event::Push(cut_short(line).into())));
    }
}
