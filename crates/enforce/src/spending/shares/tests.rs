use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::spending::budget_store::Work;

/// A fleet's database, with the nodes that it takes for dead.
struct Fleet {
    _folder: tempfile::TempDir,
    database: Mutex<Database>,
    is_down: AtomicBool,
    dead: Mutex<Vec<&'static str>>,
}

impl BudgetStore for Fleet {
    fn with(&self, work: Work<'_>) -> Result<(), DatabaseError> {
        match self.is_down.load(Relaxed) {
            true => Err(DatabaseError::Other("down".into())),
            false => work(&mut lock(&self.database)),
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn is_alive(&self, _: &mut Database, holder: &str) -> Result<bool, DatabaseError> {
        Ok(!lock(&self.dead).contains(&holder))
    }
}

/// The nodes start no thread, so the test says when each reports.
fn fleet() -> (Arc<Fleet>, [Arc<SpendShares>; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let mut database = Database::sqlite(&folder.path().join("budgets")).unwrap();
    database.script("PRAGMA journal_mode = MEMORY").unwrap();
    database.make_budget_tables().unwrap();
    let fleet =
        Arc::new(Fleet { _folder: folder, database: database.into(), is_down: false.into(), dead: Mutex::default() });
    let nodes = ["one", "two", "three"].map(|name| SpendShares::new(fleet.clone(), name));
    nodes.iter().for_each(|node| lock(&node.state).has_thread = true);
    (fleet, nodes)
}

fn tokens(tokens: u64) -> Amount {
    Amount { cost: 0, tokens }
}

fn claim(worst: u64) -> Claim {
    Claim { worst: tokens(worst), likely: tokens(1) }
}

fn limited_to(tokens: u64) -> [Account; 1] {
    [Account::of_run("run", SpendLimit { cost: None, tokens: Some(tokens) })]
}

fn begins(node: &Arc<SpendShares>, accounts: &[Account], worst: u64) -> bool {
    let has_room = |balances: Vec<Balance>| accounts[0].has_room(&balances[0]);
    node.begin_at_once(accounts, claim(worst)) || node.begin(accounts, claim(worst)).is_ok_and(has_room)
}

/// The tokens that are spent, and those that are reserved.
fn seen_by_others(fleet: &Fleet) -> (u64, u64) {
    let seen = lock(&fleet.database).balance_beside("run run", "", |it, holder| fleet.is_alive(it, holder)).unwrap();
    (seen.spent.tokens, seen.reserved.tokens)
}

#[test]
fn a_share_covers_calls_without_the_database_and_what_they_spent_is_charged_when_it_is_back() {
    let ((fleet, [one, ..]), accounts) = (fleet(), limited_to(1000));
    assert!(begins(&one, &accounts, 10));
    assert!(!one.begin_at_once(&limited_to(999), claim(10)), "a share holds only under the limit that it is of");
    fleet.is_down.store(true, Relaxed);
    assert_eq!([(); 3].map(|()| begins(&one, &accounts, 10)), [true, true, false]);
    (0..3).for_each(|_| _ = one.end(&accounts, claim(10), tokens(7)));
    assert_eq!(one.report().unwrap_err().to_string(), "down");
    fleet.is_down.store(false, Relaxed);
    one.give_all_back().unwrap();
    assert_eq!((seen_by_others(&fleet), lock(&one.state).by_account.len()), ((21, 0), 0));
}

#[test]
fn what_a_dead_node_held_counts_as_spent_until_it_comes_back() {
    let ((fleet, [one, ..]), accounts) = (fleet(), limited_to(1000));
    assert!(begins(&one, &accounts, 10));
    assert_eq!(seen_by_others(&fleet), (0, 30));
    lock(&fleet.dead).push("one");
    assert_eq!(seen_by_others(&fleet), (30, 0));
    lock(&fleet.dead).clear();
    one.end(&accounts, claim(10), tokens(4));
    one.report().unwrap();
    assert_eq!(seen_by_others(&fleet), (4, 20));
}

#[test]
fn a_share_ends_with_the_limit_and_one_that_a_backup_brings_back_is_given_up_again() {
    let ((fleet, [one, two, _]), accounts) = (fleet(), limited_to(100));
    assert!(begins(&one, &accounts, 10) && begins(&two, &accounts, 200));
    two.end(&accounts, claim(200), tokens(200));
    one.end(&accounts, claim(10), tokens(10));
    assert!(two.report().and_then(|()| one.report()).is_ok() && !begins(&one, &accounts, 10));

    lock(&fleet.database).hold("run run", "one", tokens(20), tokens(20)).unwrap();
    one.renew_all().and_then(|()| one.report()).unwrap();
    assert_eq!(seen_by_others(&fleet), (210, 0));
}

#[test]
fn in_any_order_of_calls_reports_and_faults_a_limit_is_passed_by_one_call_at_most() {
    for seed in 1..60_u64 {
        let ((fleet, nodes), accounts, mut state) = (fleet(), limited_to(300), seed);
        let mut random = |below: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % below
        };
        let (mut under_way, mut spent, mut alive) = (Vec::<(usize, u64, u64)>::new(), 0, 3);
        for step in 0..600 {
            let place = random(alive) as usize;
            match random(10) {
                _ if step == 40 && seed % 2 == 0 => {
                    alive = 2;
                    under_way.retain(|(place, ..)| *place < 2);
                    lock(&fleet.dead).push("three");
                }
                0..4 => {
                    let worst = 1 + random(20);
                    if begins(&nodes[place], &accounts, worst) {
                        let cost = worst - random(2);
                        spent += cost;
                        under_way.push((place, worst, cost));
                    }
                }
                4..7 if !under_way.is_empty() => {
                    let (place, worst, cost) = under_way.swap_remove(random(under_way.len() as u64) as usize);
                    nodes[place].end(&accounts, claim(worst), tokens(cost));
                }
                7 => _ = nodes[place].report(),
                8 if step > 200 => _ = nodes[place].give_all_back(),
                _ => fleet.is_down.store(random(4) == 0, Relaxed),
            }
        }
        assert!((if alive == 3 { 300 } else { 200 }..300 + 20).contains(&spent), "seed {seed}: {spent}");
    }
}
