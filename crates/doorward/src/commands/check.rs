//! `doorward check`: the judge's answer, with no lookup and no connection.

use std::net::IpAddr;
use std::process::ExitCode;

use policy::{Case, Checked, Verdict};
use supervisor::{Request, ask_supervisor};

use crate::context::is_inside_a_run;
use crate::flags::PolicyFlags;
use crate::output::{inert, painted, print};

#[derive(clap::Args)]
#[command(
    override_usage = "doorward check [OPTIONS] [METHOD] <TARGET>\n       doorward check [OPTIONS] push <REPOSITORY> <REF>...",
    after_help = "Exit status: 0 allow, 1 deny, 3 ask."
)]
pub(crate) struct Arguments {
    /// A URL or HOST[:PORT] (port 443 if none), with an HTTP method before it if you like; or a push
    #[arg(required = true, num_args = 1.., value_name = "TARGET")]
    words: Vec<String>,
    /// The address that the name would resolve to
    #[arg(long, value_name = "ADDRESS", value_parser = |text: &str| text.parse::<IpAddr>().map_err(|_| "write an IP address, such as 192.0.2.7"))]
    resolved: Option<IpAddr>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub(crate) fn check(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (text, resolved) = (arguments.words.join(" "), arguments.resolved);
    let case = Case::parse(&text, resolved)?;
    let checked = if is_inside_a_run() {
        let request = Request::Check { case: text, resolved, binding: arguments.policy.binding()?.0 };
        ask_supervisor(&request)?
    } else {
        let policy = arguments.policy.effective()?.policy;
        Checked::new(&case, &case.judge(&policy, &enforce::this_machines_floor()?), &policy)
    };
    print(if arguments.json {
        checked.json
    } else {
        painted(checked.verdict, checked.verdict) + &inert(&checked.explanation)
    })?;
    Ok(ExitCode::from(match checked.verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 1,
        Verdict::Ask => 3,
    }))
}
