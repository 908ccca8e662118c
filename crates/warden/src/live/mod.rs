//! Keeps a run's policy true to its files, its live grants and the stored halts.

mod children;
mod clerks;
mod control;
mod endpoint;
mod files;
mod member;
mod peer;
mod sentry;
mod supervisor;
mod switch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::time::{Duration, Instant};

pub use clerks::Clerks;
pub use control::{Answer, Ask, Control};
use files::Files;
pub use member::{Member, Premises};
pub use peer::{Peer, PeerError};
use policy::{List, Policy, Rule};
use record::Event;
use settings::{Additions, Effective, HaltChange, Halts, Learning, LoadError, Reach, Sources};

pub use switch::Ending;
pub(crate) use switch::Pull;

use crate::{Lasting, Recorder, Reply, lock};

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Steward {
    sources: Sources,
    reach: Reach,
    /// The run itself, then its children.
    members: Mutex<Vec<Weak<Member>>>,
    /// The halts that could not be stored. It is held from reading the others to applying all, so that an old
    /// reading never wins.
    unstored: Mutex<Halts>,
    state: Mutex<State>,
    recorder: Arc<Recorder>,
    /// For the sentinel file and the endpoint. Neither the run nor its record ever has it.
    token: String,
    heartbeat: Mutex<Instant>,
    posture: Mutex<Vec<crate::posture::Reading>>,
    keeps_time: AtomicBool,
    reads_posture: AtomicBool,
    /// Read while somebody is being answered.
    answers: RwLock<()>,
}

struct State {
    files: Files,
    grants: Vec<Grant>,
    revoked: BTreeSet<String>,
    /// When to try again what could not be applied.
    retry_at: Option<Instant>,
    recorded_grants: Option<serde_json::Value>,
}

#[derive(Clone)]
struct Grant {
    list: List,
    rule: Rule,
    until: Option<Instant>,
}

impl Steward {
    /// Files are looked at, not subscribed to: that works however an editor saves, and on any disk.
    pub const LOOK_EVERY: Duration = Duration::from_millis(200);

    /// `files` and `bundle_files` are those of the policy in force.
    pub fn new(
        sources: Sources,
        reach: Reach,
        files: Vec<settings::PolicyFile>,
        bundle_files: Vec<std::path::PathBuf>,
        run: &Arc<Member>,
        recorder: Arc<Recorder>,
    ) -> std::io::Result<Arc<Self>> {
        let revoked = run.warden.generation().policy.revoked_bundles().map(str::to_owned).collect();
        let state = State {
            files: Files::new(files, bundle_files),
            grants: Vec::new(),
            revoked,
            retry_at: None,
            recorded_grants: None,
        };
        let steward = Arc::new(Self {
            sources,
            reach,
            members: vec![Arc::downgrade(run)].into(),
            unstored: Mutex::default(),
            state: state.into(),
            recorder,
            token: [record::new_id()?, record::new_id()?, record::new_id()?].concat(),
            heartbeat: Instant::now().into(),
            posture: Mutex::default(),
            keeps_time: false.into(),
            reads_posture: false.into(),
            answers: RwLock::default(),
        });
        run.warden.shared.triggers.steward.get_or_init(|| Arc::downgrade(&steward));
        steward.apply_halts();
        steward.record_grants(&mut lock(&steward.state));
        Ok(steward)
    }

    fn answering(&self) -> RwLockReadGuard<'_, ()> {
        self.answers.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets whoever ended the run hear that it worked, before the supervisor is gone.
    pub fn finish_answering(&self) {
        for _ in (0..200).take_while(|_| self.answers.try_write().is_err()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Never returns.
    pub fn watch(self: &Arc<Self>) {
        loop {
            // What goes wrong is in the record and the status.
            let _ = self.refresh();
            self.post_sentries();
            let expiry = lock(&self.state).grants.iter().filter_map(|grant| grant.until).min();
            let left = expiry.map_or(Duration::MAX, |expiry| expiry.saturating_duration_since(Instant::now()));
            std::thread::sleep(left.min(Self::LOOK_EVERY));
        }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    fn members(&self) -> Vec<Arc<Member>> {
        let mut members = lock(&self.members);
        members.retain(|member| member.strong_count() > 0);
        members.iter().filter_map(Weak::upgrade).collect()
    }

    /// A halt never waits for a policy that is slow to load.
    pub(crate) fn apply_halts(&self) {
        let unstored = lock(&self.unstored);
        let halts = Halts::read(&self.reach.places).map(|stored| stored.with(&unstored));
        for member in self.members() {
            let cause = halts
                .as_ref()
                .map_or_else(|mistake| Some(mistake.what.clone()), |halts| halts.cause(&member.names, &member.labels));
            if member.warden.set_halt(cause) {
                member.premises.settle(&member.warden.generation().policy);
            }
        }
    }

    /// Returns whether it changes anything.
    fn change_unstored(&self, change: &HaltChange) -> bool {
        let mut unstored = lock(&self.unstored);
        let before = unstored.clone();
        change.apply(&mut unstored);
        *unstored != before
    }

    /// Puts in force whatever has changed. The error says what is not in force.
    pub(crate) fn refresh(&self) -> Result<(), String> {
        self.apply_halts();
        let mut state = lock(&self.state);
        let stored = Halts::read(&self.reach.places).map_or_else(|_| state.revoked.clone(), |halts| halts.revoked);
        let revoked = &stored | &lock(&self.unstored).revoked;
        let (now, count) = (Instant::now(), state.grants.len());
        state.grants.retain(|grant| grant.until.is_none_or(|until| until > now));
        let takes_away = state.grants.len() < count || !revoked.is_subset(&state.revoked);
        let due = takes_away || state.revoked != revoked || state.retry_at.is_some_and(|at| at <= now);
        state.revoked = revoked;
        if (state.files.have_changed(&self.reach) || due)
            && let Some(failure) = self.update(&mut state)
            && takes_away
        {
            // The last policy still allows what was revoked or has expired.
            self.members().iter().for_each(|member| member.close(&failure));
        }
        self.record_grants(&mut state);
        self.members().first().and_then(|run| run.warden.ledger.problem()).map_or(Ok(()), Err)
    }

    fn member_named(&self, name: Option<&str>) -> Result<Arc<Member>, String> {
        // The outermost has its own name, and a child has it too.
        let is_it = |member: &Arc<Member>| name.is_none_or(|name| member.names.iter().any(|own| own == name));
        self.members().into_iter().find(is_it).ok_or_else(|| "it has just ended".into())
    }

    /// Returns the file that was edited, if one was.
    fn answer(&self, id: &str, reply: Reply, via: &str) -> Result<Option<std::path::PathBuf>, String> {
        const GONE: &str = "that question is no longer open";
        let question =
            self.member_named(None)?.warden.questions().into_iter().find(|question| question.has_id(id)).ok_or(GONE)?;
        // Held until the answer is in, so that the edit does not make the question moot first.
        let state = (reply == Reply::Always).then(|| lock(&self.state));
        let edit = || {
            let Lasting { list, rule, was_asked } = question.lasting().ok_or(
                "no edit of the policy would allow just that: a wider rule, a ceiling or a guard asks\n    hint: approve it with `--for 8h`",
            )?;
            settings::approve_rule(&self.reach.places, self.sources.named.as_deref(), *list, rule, *was_asked)
                .map_err(|error| error.to_string())
        };
        let file = state.is_some().then(edit).transpose()?;
        let was_open = question.answer(reply, &confine::User::current().name, via);
        if let Some(mut state) = state {
            self.update(&mut state);
        }
        if was_open || file.is_some() { Ok(file) } else { Err(GONE.into()) }
    }

    /// Adds a live rule, in place of any that names the same.
    pub(crate) fn grant(&self, list: List, rule: Rule, lasts: Option<Duration>) -> Result<(), String> {
        let mut state = lock(&self.state);
        let before = state.grants.clone();
        let until = lasts.map(|lasts| Instant::now().checked_add(lasts).ok_or("that is too long")).transpose()?;
        if let Some(why) = self.members().first().and_then(|run| run.warden.generation().broken.clone()) {
            return Err(format!("its door is closed until this is mended: {why}"));
        }
        // One that expires only covers what stood before.
        state.grants.retain(|grant| grant.rule != rule || until.is_some());
        state.grants.push(Grant { list, rule, until });
        if let Some(failure) = self.update(&mut state) {
            state.grants = before;
            self.update(&mut state);
            return Err(failure);
        }
        self.record_grants(&mut state);
        Ok(())
    }

    /// The run's status as it is shown outside: with its live child runs, its token and its questions.
    pub(crate) fn status(&self) -> serde_json::Value {
        let mut statuses = self.members().into_iter().map(|member| member.warden.ledger.status());
        let mut status = statuses.next().unwrap_or_default();
        status["children"] = statuses.collect();
        status["token"] = self.token.clone().into();
        status["approvals"] = self
            .members()
            .first()
            .into_iter()
            .flat_map(|run| run.warden.questions())
            .map(|question| serde_json::json!(question.pending()))
            .collect();
        status
    }

    fn additions(state: &State, member: &Member) -> Additions {
        let mut additions = Additions {
            revoked: state.revoked.clone(),
            bindings: member.bindings.clone(),
            without: member.without.clone(),
            ..Additions::default()
        };
        let latest: BTreeMap<&Rule, List> = state.grants.iter().map(|grant| (&grant.rule, grant.list)).collect();
        additions.grants.grants.network.extend(latest.into_iter().map(|(rule, list)| (list, rule.clone())));
        additions
    }

    /// Returns why not even the files last in force go with the grants, if they do not.
    fn update(&self, state: &mut State) -> Option<String> {
        let members = self.members();
        let run = members.first()?;
        let additions = Self::additions(state, run);
        let compile = |files| self.sources.compile(&self.reach.places, files, &additions, Learning::Network);
        let (wanted, mut problems) = match state.files.read(&self.reach, &run.warden.generation().policy, &compile) {
            Ok(read) => read,
            Err(error) => {
                members.iter().for_each(|member| member.close(&error.to_string()));
                return None;
            }
        };
        let reason = if state.retry_at.take().is_some() { "retry-after-failure" } else { "policy-changed" };
        let Effective { policy, mut files, bundle_files, .. } = wanted;
        let mut failure = None;
        if let Err(mistake) = run.apply(policy, &self.reach, reason) {
            problems.push(format!(
                "the changed policy cannot be applied, so the last one stays and it is tried again: {mistake}"
            ));
            state.retry_at = Some(Instant::now() + RETRY_EVERY);
            // A deny, an expiry or a revocation must not wait for that.
            files = state.files.in_force.clone();
            let applied = compile(files.clone()).map_err(|error| error.to_string()).and_then(|last| {
                run.apply(last.policy, &self.reach, "policy-changed").map_err(|mistake| mistake.to_string())
            });
            failure = applied.err();
        }
        state.files.put_in_force(files, bundle_files);
        run.warden.ledger.set_problem((!problems.is_empty()).then(|| problems.join("\n")));
        for child in &members[1..] {
            let applied = self
                .compile_for(state, &Self::additions(state, child))
                .map_err(|error| error.to_string())
                .and_then(|policy| child.apply(policy, &self.reach, reason).map_err(|mistake| mistake.to_string()));
            // Its last policy may be wider than its parent's now is.
            applied.unwrap_or_else(|why| child.close(&why));
        }
        failure
    }

    fn compile_for(&self, state: &State, additions: &Additions) -> Result<Policy, LoadError> {
        Ok(self.sources.compile(&self.reach.places, state.files.in_force.clone(), additions, Learning::Local)?.policy)
    }

    fn record_grants(&self, state: &mut State) {
        let Some(run) = self.members().into_iter().next() else { return };
        let generation = run.warden.generation();
        let live = Vec::from_iter(state.grants.iter().map(|grant| format!("{} {}", grant.list, grant.rule)));
        let (bundles, revoked) =
            (&generation.policy.document().uses, &BTreeSet::from_iter(generation.policy.revoked_bundles()));
        let event = Event::Grants { bundles, revoked, live: &live, halted: run.warden.is_halted() };
        let now = Some(serde_json::json!(event));
        if state.recorded_grants != now && run.warden.ledger.append(&event).is_ok() {
            state.recorded_grants = now;
        }
    }
}
