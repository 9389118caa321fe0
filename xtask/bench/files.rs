//! What the probes cost a job that opens many files, inside the watch and elsewhere on the host.

use std::fs;

use anyhow::Result;

use crate::project::{Agent, Project};
use crate::{median, report, time};

const ROUNDS: usize = 15;
const TRIES: usize = 3;
const JOBS: [(&str, &str); 2] =
    [("search", "grep -rc no_such_word /usr/include | wc -l"), ("compile", "cc -O2 -c -o /dev/null job.c; echo 0")];
const HEADERS: &str =
    "stdio stdlib string math pthread signal unistd fcntl dirent netdb regex wchar sys/socket sys/stat";

pub(crate) fn overhead() -> Result<()> {
    let project = Project::new()?;
    let headers = HEADERS.split(' ').map(|name| format!("#include <{name}.h>\n"));
    let functions =
        (0..100).map(|number| format!("int f{number}(char *s) {{ return puts(s + {number}) + atoi(s); }}\n"));
    fs::write(project.path("work/job.c"), headers.chain(functions).collect::<String>())?;
    let mut plain = project.agent(false)?;
    for (name, job) in JOBS {
        // The least of a few tries is the one that nothing else disturbed.
        let run = |agent: &mut Agent| {
            (0..TRIES).try_fold(f64::MAX, |least, _| {
                let (taken, result) = time(|| agent.figure(job));
                result.map(|_| least.min(taken))
            })
        };
        let (mut alone, mut outside, mut inside) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let without = run(&mut plain)?;
            let mut guarded = project.agent(true)?;
            outside.push((run(&mut plain)? / without - 1.0) * 100.0);
            inside.push((run(&mut guarded)? / without - 1.0) * 100.0);
            alone.push(without);
        }
        println!("  {name}: {:.0} ms with no guard on the host", median(alone));
        report("slower outside the watch", median(outside), "%", 1.0);
        report("slower inside it", median(inside), "%", 2.0);
    }
    Ok(())
}
