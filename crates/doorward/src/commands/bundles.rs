//! `doorward bundles`

use std::process::ExitCode;

use config::{Catalogue, Places, RegistryLookup, load_file};
use policy::Document;

use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The bundle to show
    name: Option<String>,
}

pub(crate) fn bundles(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let places = Places::find()?;
    let mut catalogue = Catalogue::new(&places, RegistryLookup::Local);
    let mut own = config::shared_bundles(&places);
    if let Some(file) = places.found_policy() {
        own.extend(load_file(&file)?.document.bundles);
    }
    if let Some(name) = arguments.name.as_ref().map(|name| name.to_lowercase()) {
        let bundle = own.remove(&name).map_or_else(|| catalogue.bundle(&name), Ok)?;
        catalogue.notes.iter().for_each(say);
        print(Document { bundles: [(name, bundle)].into(), ..Document::default() }.to_toml().trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    for name in catalogue.names() {
        own.entry(name.clone()).or_insert(catalogue.as_written(&name)?);
    }
    for (name, bundle) in own {
        print(format_args!("{name:<14} {}", inert(bundle.description.as_deref().unwrap_or("One of your own"))))?;
    }
    Ok(ExitCode::SUCCESS)
}
