//! `policy validate`, `diff`, `import`, `path` and `trust`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use config::{Places, Role, Trust, Untrusted, difference, load_file};
use policy::Document;
use sandbox::User;

use crate::context::places_outside;
use crate::flags::PolicyFlags;
use crate::output::{inert, painted, print, say, unreadable};
use crate::policy_file::{describe_untrusted, difference_lines, read};

pub(super) fn validated(file: &Path, places: &Places) -> anyhow::Result<Document> {
    let document = read(file).and_then(|document| {
        config::validate(&file.display().to_string(), &document, places, proxy::joined_ports)?;
        Ok(document)
    });
    let shared = [Places::machine_policy(), places.user_policy()];
    document.map_err(|error| config::all_errors(&[file], &shared, places).map_or(error, Into::into))
}

pub(super) fn import(file: &Path) -> anyhow::Result<()> {
    let bytes = config::read_bounded(file).map_err(unreadable(file))?;
    let imported = policy::import(&bytes).with_context(|| file.display().to_string())?;
    imported.notes.iter().for_each(say);
    print(format_args!("# Imported from {}.\n{}", imported.format, imported.document.to_toml().trim_end()))
}

pub(super) fn path(flags: &PolicyFlags) -> anyhow::Result<()> {
    let places = Places::find()?;
    let files = flags.sources(&places, &User::current(), None)?.files(&places);
    for config::PolicyFile { path: file, role, is_replaced, .. } in files {
        let state = match load_file(&file) {
            _ if is_replaced && !file.exists() => continue,
            _ if is_replaced && (role != Role::Found || Trust::new(&places).accepted(&file).is_some()) => {
                "  (restrictions only)"
            }
            _ if !file.exists() => "  (absent)",
            Err(_) => "  (does not load)",
            Ok(_) if role == Role::Ceiling => "  (ceiling)",
            Ok(loaded) if role == Role::Found && Trust::new(&places).require(&file, &loaded.document).is_err() => {
                "  (not trusted)"
            }
            Ok(_) => "",
        };
        print(format_args!("{}{state}", inert(&file.display().to_string())))?;
    }
    Ok(())
}

pub(super) fn trust(file: Option<PathBuf>) -> anyhow::Result<()> {
    let places = places_outside()?;
    let file = file.map(|file| places.working.join(file)).or_else(|| places.found_policy());
    let file = file.context("there is no doorward.toml here or above\n    hint: `doorward init` writes one")?;
    let (trust, document) = (Trust::new(&places), validated(&file, &places)?);
    let untrusted = Untrusted { accepted: trust.accepted(&file), file, document };
    trust.accept(&untrusted.file, &untrusted.document)?;
    control::Peer::ask_all(&places.state, &control::Request::Refresh);
    describe_untrusted(&untrusted, &places).lines().try_for_each(|line| print(inert(line)))?;
    print(format_args!("trusted {} as {}", inert(&untrusted.file.display().to_string()), untrusted.document.digest()))
}

pub(super) fn diff(old: &Path, new: &Path, json: bool) -> anyhow::Result<ExitCode> {
    let difference = difference(&read(old)?, &read(new)?, &Places::find()?)?;
    print(if json {
        serde_json::json!(difference).to_string()
    } else {
        difference_lines(&difference, |colour, word| painted(colour, word)).join("\n")
    })?;
    Ok(u8::from(!difference.wider.is_empty()).into())
}
