//! Copies this node's records into the shared database. The files are the queue, so whatever the database
//! missed while it was away goes in when it is back.

use std::sync::atomic::Ordering::Relaxed;

use record::Run;
use sandbox::lock;

use crate::entry::with_chains;
use crate::node::Node;
use crate::tables::Stored;

impl Node {
    /// Returns once the database has every chain that is sealed, and all that is signed of the others.
    pub(crate) fn ship(&self) -> Stored<()> {
        let (mut shipping, entries) = (lock(&self.shipping), self.entries());
        let chains = with_chains(&entries).map(|(_, chain)| (chain, chain.signed.load(Relaxed)));
        let grown = Vec::from_iter(chains.filter(|(chain, signed)| *signed > chain.shipped.load(Relaxed)));
        let kept = shipping.index.take();
        let Some(mut index) = kept.map_or_else(|| self.store.index(), |index| Ok(Some(index)))? else { return Ok(()) };
        let ids = Vec::from_iter(grown.iter().map(|(chain, _)| chain.id.clone()));
        index.follow(&self.runs, &mut shipping.so_far, &ids)?;
        grown.into_iter().for_each(|(chain, signed)| chain.shipped.store(signed, Relaxed));
        shipping.index = Some(index);
        Ok(())
    }

    pub(crate) fn unshipped(&self) -> u64 {
        let entries = if self.store.is_shared() { self.entries() } else { Vec::new() };
        with_chains(&entries)
            .map(|(_, chain)| chain.signed.load(Relaxed).saturating_sub(chain.shipped.load(Relaxed)))
            .sum()
    }

    /// Where each of these chains can be read: in the state folder, or else in a copy from the database below
    /// `holder`. `None` for one that neither has.
    pub(crate) fn gather(&self, chains: &[&str], holder: &Run) -> Stored<Vec<Option<Run>>> {
        let mut index = None;
        let find = |id: &&str| {
            let Some((own, copy)) = self.runs.elsewhere(id).zip(holder.copy_of(id)) else { return Ok(None) };
            if own.record().exists() {
                return Ok(Some(own));
            }
            if index.is_none() {
                index = self.store.index()?;
            }
            Ok(index.as_mut().map(|index| index.copy_out(&copy)).transpose()?.unwrap_or(false).then_some(copy))
        };
        chains.iter().map(find).collect()
    }
}
