//! `cache` shows the size of the build cache, and prunes it.

use ampoule_base::Size;
use ampoule_base::text::{printable_path, table};
use anyhow::Result;

use crate::cache::{Cache, Kind, LIMIT_SETTING, Pruned, RemoveDownloads};
use crate::disk_usage::rounded;
use crate::printer;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove the steps and logs that were used least recently, but none that a running build uses
    Prune {
        /// The size to shrink the cache to, such as 5GiB or 0 [default: its limit]
        #[arg(long, value_name = "SIZE")]
        to: Option<Size>,
        /// If that is not enough, remove downloads too; Debian may no longer have them
        #[arg(long)]
        downloads: bool,
    },
}

pub fn run(options: &Options) -> Result<()> {
    let cache = Cache::open(true)?;
    if let Some(Action::Prune { to, downloads }) = options.action {
        let size = to.unwrap_or(cache.limit());
        let removal = if downloads { RemoveDownloads::IfNeeded } else { RemoveDownloads::Never };
        let Pruned { removed, left } = cache.prune(size, removal)?;
        printer::status("Pruned", rounded(removed));
        if left > size.bytes() {
            printer::note(match downloads {
                true => "note: running builds use what is left",
                false => {
                    "note: what running builds use is kept, and so are downloads; to remove those \
                     too, save them with `cargo xtask vendor`, and pass --downloads"
                }
            });
        }
    }
    show(&cache)
}

fn show(cache: &Cache) -> Result<()> {
    let items = cache.items()?;
    let row = |name: &str, kind: Option<Kind>| {
        let of_kind = items.iter().filter(|item| kind.is_none_or(|kind| kind == item.kind));
        [name.to_owned(), rounded(of_kind.map(|item| item.bytes).sum())]
    };
    let rows = [
        ["folder".into(), printable_path(cache.folder())],
        row("steps", Some(Kind::Step)),
        row("logs", Some(Kind::Log)),
        row("downloads", Some(Kind::Download)),
        row("total", None),
        ["limit".into(), format!("{} ({LIMIT_SETTING})", cache.limit())],
    ];
    printer::result(table(&rows, usize::MAX));
    Ok(())
}
