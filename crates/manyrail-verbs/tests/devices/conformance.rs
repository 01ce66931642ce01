//! The suite that every rail must pass.

use manyrail_verbs::VerbsRail;

use crate::host::config;

#[test]
#[ignore = "needs verbs devices"]
fn the_rail_keeps_the_rules() {
    let open = |end| VerbsRail::open(config(end)).unwrap();
    let report = manyrail_testkit::conformance::check(|| (open(0), open(1)));
    let report = report.unwrap_or_else(|violation| panic!("{violation}"));
    for optional in ["reads", "reads of pinned memory", "revoked keys", "waking"] {
        assert!(report.passed.contains(&optional), "{report:?}");
    }
}
