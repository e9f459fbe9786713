//! Prints all of the builder's own output. Progress goes to stderr, and results to stdout.

use std::fmt::Display;
use std::io;
use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// The time between a long task's progress lines when stderr is not a terminal.
const HEARTBEAT: Duration = Duration::from_secs(30);

static TASKS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a line on stdout.
pub fn result(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Prints a line on stderr, clear of any spinners.
pub fn note(text: impl Display) {
    let _ = TASKS.suspend(|| writeln!(io::stderr(), "{text}"));
}

/// Prints a line on stderr that starts with a right-aligned verb, as cargo does.
pub fn status(verb: &str, text: impl Display) {
    note(format_args!("{verb:>12} {text}"));
}

/// The progress of slow work, shown as a spinner on a terminal and as an occasional line elsewhere.
pub struct Task {
    name: String,
    spinner: ProgressBar,
    started: Instant,
    last_heard: Instant,
}

impl Task {
    pub fn start(verb: &str, name: &str) -> Self {
        let template = "{prefix} {spinner} {elapsed} {wide_msg}";
        let style =
            ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner());
        let spinner =
            ProgressBar::new_spinner().with_style(style).with_prefix(format!("{verb:>12} {name}"));
        let spinner = TASKS.add(spinner);
        spinner.enable_steady_tick(Duration::from_millis(150));
        if spinner.is_hidden() {
            status(verb, name);
        }
        Self { name: name.into(), spinner, started: Instant::now(), last_heard: Instant::now() }
    }

    pub fn update(&mut self, activity: String) {
        if self.spinner.is_hidden() && self.last_heard.elapsed() > HEARTBEAT {
            self.last_heard = Instant::now();
            status(
                "…",
                format_args!("{}, {} s: {activity}", self.name, self.started.elapsed().as_secs()),
            );
        }
        self.spinner.set_message(activity);
    }

    pub fn finish(self, verb: &str) {
        status(
            verb,
            format_args!("{} in {:.1} s", self.name, self.started.elapsed().as_secs_f32()),
        );
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
