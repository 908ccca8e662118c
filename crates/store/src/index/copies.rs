//! Finds runs in the index, and takes their lines out of it again.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;

use record::{FirstLine, Order, Run};

use super::Index;
use crate::DatabaseError;

impl Index {
    /// The ids of all chains of the run that `wanted` names, as a state folder would find it. The oldest first.
    pub fn chains_of(&mut self, wanted: &str) -> Result<Vec<String>, DatabaseError> {
        let firsts = "SELECT line FROM doorward_runs JOIN doorward_lines USING (run) WHERE seq = 0";
        let firsts = self.0.rows(firsts, &[])?.into_iter().filter_map(|[line]| FirstLine::of(line.text().as_bytes()));
        let (firsts, mut order) = (Vec::from_iter(firsts), Order::default());
        let starts = r#"SELECT origin, line FROM doorward_ledger WHERE line LIKE '%"started"%' ORDER BY origin, seq"#;
        for ledger in self.0.rows(starts, &[])?.chunk_by(|[one, _], [other, _]| one == other) {
            order.add_ledger(ledger.iter().map(|[_, line]| line.text()));
        }
        Ok(order.chains_of(wanted, firsts)?)
    }

    /// Writes the lines of `copy.id` as a record in `copy.folder`. Returns false if there are none.
    pub fn copy_out(&mut self, copy: &Run) -> Result<bool, DatabaseError> {
        let id = [copy.id.as_str().into()];
        if self.0.rows::<1>("SELECT lines FROM doorward_runs WHERE run = $1", &id)?.is_empty() {
            return Ok(false);
        }
        record::make_private_folder(&copy.folder)?;
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(copy.record())?;
        let mut out = BufWriter::new(&file);
        self.0.query("SELECT line FROM doorward_lines WHERE run = $1 ORDER BY seq", &id, |row| {
            Ok(row.iter().try_for_each(|line| writeln!(out, "{}", line.text()))?)
        })?;
        out.flush()?;
        file.sync_all()?;
        Ok(true)
    }
}
