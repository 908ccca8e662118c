//! Verifies the copies in an index, with no need of the files.

use std::collections::BTreeSet;

use record::{Audit, Break, LineKeys, Listing, Verified, Verifier};

use super::{Index, labels_of, row_of};
use crate::{Database, DatabaseError};

impl Index {
    /// Every run in the index, or just `only`, each against the copy of its own ledger.
    pub fn verify(&mut self, verifier: &Verifier, only: Option<&[String]>) -> Result<Audit, DatabaseError> {
        let is_wanted = |run: &str| only.is_none_or(|only| only.iter().any(|wanted| wanted == run));
        let mut whole = self.0.transaction(None, |database| {
            let mut whole = Audit::default();
            // Lines that no row of `doorward_runs` owns are there for SQL to find, so they are checked too.
            let present = database.rows(
                "SELECT run, COALESCE(origin, '') FROM (SELECT DISTINCT run FROM doorward_lines \
                 UNION SELECT run FROM doorward_runs) AS present LEFT JOIN doorward_runs USING (run)",
                &[],
            )?;
            let origins = "SELECT origin FROM doorward_ledger UNION SELECT origin FROM doorward_runs UNION SELECT ''";
            for [origin] in database.rows(origins, &[])? {
                let mut listing = Listing::default();
                let ledger = "SELECT line FROM doorward_ledger WHERE origin = $1 ORDER BY seq";
                for [line] in database.rows(ledger, std::slice::from_ref(&origin))? {
                    listing.add(line.text().as_bytes(), |signed| is_wanted(&signed.run));
                }
                let runs = present.iter().filter(|[run, from]| *from == origin && is_wanted(run.text()));
                let (runs, mut failure) = (BTreeSet::from_iter(runs.map(|[run, _]| run.text())), None);
                let audit = verifier.audit(&listing, runs.iter().copied(), |run| {
                    let copy = runs.contains(run).then(|| Self::verify_copy(verifier, database, run))?;
                    copy.map_err(|error| failure = Some(error)).ok()
                });
                failure.map_or(Ok(()), Err)?;
                whole.runs.extend(audit.runs);
                whole.ledger = whole.ledger.or(audit.ledger.filter(|_| only.is_none()));
            }
            Ok(whole)
        })?;
        whole.hold_against_seals();
        if only.is_none() {
            verifier.add_lost_runs(&mut whole);
        }
        Ok(whole)
    }

    /// A search goes by the columns and labels, so they must say what the signed lines do.
    fn verify_copy(verifier: &Verifier, database: &mut Database, run: &str) -> Result<Verified, DatabaseError> {
        let (mut seq, mut labels, mut differing) = (0, Vec::new(), None);
        let lines = "SELECT run, seq, time, kind, child, host, verdict, reason, prev, line FROM doorward_lines \
                     WHERE run = $1 ORDER BY seq";
        let (mut verified, read) = verifier.streamed(run, |checker| {
            database.query(lines, &[run.into()], |row| {
                let line = row.last().map_or("", |line| line.text()).as_bytes();
                let keys = LineKeys::of(line);
                if row != row_of(run, seq, line, &keys) {
                    differing.get_or_insert(seq + 1);
                }
                labels.extend(labels_of(run, line, &keys));
                seq += 1;
                Ok(checker.write_all(line).and_then(|()| checker.write_all(b"\n"))?)
            })
        });
        read?;
        if let Some(line) = differing {
            verified.fail(Break::at(line, "its columns in the index say something else than it does"));
        }
        let mut stored =
            database.rows("SELECT run, child, name, value FROM doorward_labels WHERE run = $1", &[run.into()])?;
        [&mut stored, &mut labels].into_iter().for_each(|rows| rows.sort());
        if stored != labels {
            verified.fail(Break::whole("its labels in the index are not those of its record"));
        }
        let counted = database.rows("SELECT lines FROM doorward_runs WHERE run = $1", &[run.into()])?;
        if counted != [[seq.into()]] {
            verified.fail(Break::whole("the index counts another number of lines than it holds"));
        }
        Ok(verified)
    }
}
