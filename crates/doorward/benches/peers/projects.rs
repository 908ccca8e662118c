//! What a run costs in a large project, and for each program that it starts.

use crate::stage::{Stage, compare};

const RUN: &str = "doorward run -q --";

pub(crate) fn project(stage: &mut Stage) -> String {
    stage.user.outside(
        "git init -q; for folder in $(seq 2000); do mkdir -p $((folder % 40))/$folder; done
         for folder in */*; do for file in {1..50}; do echo $file > $folder/$file; done; done; git add -A",
    );
    // git reads again whatever is as new as its index.
    stage.user.outside(&format!("git -c gc.auto=0 commit -qm all; sleep 1; git status; {RUN} true"));
    let (run, status) = (format!("{RUN} true"), "git status --porcelain");
    compare("ms", &[("doorward", &|| stage.time("", 3, &run)), ("git status", &|| stage.time("", 3, status))])
}

pub(crate) fn packages(stage: &mut Stage) -> String {
    for count in [2000, 200] {
        stage.user.outside(&format!(
            "git init -q ~/{count}; cd ~/{count}; mkdir -p {{1..{count}}}/.vscode
             for folder in */.vscode; do echo {{}} > $folder/settings.json; done; git add -A"
        ));
    }
    let among = |count: u32| stage.time(&format!("cd ~/{count};"), 2, &format!("{RUN} true"));
    compare("ms", &[("among 2,000 packages", &|| among(2000)), ("among 200", &|| among(200))])
}

pub(crate) fn programs(stage: &mut Stage) -> String {
    stage.user.write("loop", "for number in $(seq 1000); do /bin/true $number; done");
    let inside = format!("{RUN} sh loop");
    compare("ms", &[("doorward", &|| stage.time("", 2, &inside)), ("no sandbox", &|| stage.time("", 2, "sh loop"))])
}
