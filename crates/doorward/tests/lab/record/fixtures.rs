//! What the first version wrote. Every later one must open it, so these files are never made again.

use prove::{Lab, LabUser};

use super::search::start_postgres;
use super::{python_verifier, verifies};
use crate::formats::copy_sample;
use crate::lab;

const KEY: &str = include_str!("../../fixtures/format-1/public.key");
const ALL: &str = "2 intact, 1 unsealed, 1 pruned";

/// Runs `trial` with a copy of the samples as the project.
fn with_samples(trial: impl FnOnce(&Lab, &mut LabUser)) {
    lab(|lab, user| {
        copy_sample("", &user.project);
        trial(lab, user);
    });
}

#[test]
fn records_archives_and_the_embedded_index_of_format_1_open() {
    with_samples(|_, user| {
        let key = KEY.trim();
        verifies(user, &format!("evidence.zip --key {key} --witness witness.log"), 0, &["intact", "missing: plans"]);
        assert_eq!(python_verifier(user, "evidence.zip", key).status, 0);

        user.outside("mkdir $DOORWARD_HOME; cp index.sqlite $DOORWARD_HOME");
        verifies(user, &format!("--index --key {key}"), 3, &[ALL]);
        user.outside("cp -r state/* $DOORWARD_HOME");
        verifies(user, &format!("--key {key}"), 3, &[ALL]);
        assert!(user.ok("log --verdict deny --label team=a").contains("denied.test:443  not-listed"));
        assert!(user.ok("policy suggest sample").contains("denied.test"));
        user.outside("doorward evidence seal sample -o again.zip; doorward verify again.zip; doorward run -- true");
        verifies(user, "", 3, &["3 intact, 1 unsealed, 1 pruned"]);
    });
}

#[test]
fn a_postgresql_index_of_format_1_opens() {
    with_samples(|lab, user| {
        let _server = start_postgres(lab, user);
        user.outside("psql -h ~ -U lab postgres -q -v ON_ERROR_STOP=1 -f postgresql.sql");
        verifies(user, &format!("--index --key {}", KEY.trim()), 3, &[ALL]);
        assert!(user.ok("log --verdict deny --label team=a").contains("denied.test:443  not-listed"));
    });
}
