//! The settings that say how strict a policy is.

use crate::choice::choice;

// Each is ordered from lenient to strict.
choice!(Verdict { Allow "allow", Ask "ask", Deny "deny" });
choice!(Mode { DryRun "dry-run", Enforce "enforce" });
choice!(Inspect { Needed "needed", All "all" });
choice!(OnFound { Report "report", Redact "redact", Deny "deny" });
choice!(
    /// Who writes what a bundle's hosts return.
    Origin { Trusted "trusted", Untrusted "untrusted" }
);
