//! `millrace user`.

use std::path::PathBuf;

use anyhow::Context;
use millrace_node::{Rights, UsersFile};

use crate::grid::{self, say};
use crate::password;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The file that `millrace serve --users` is given
    #[arg(long, global = true, env = "MILLRACE_USERS", value_name = "FILE")]
    users: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Adds a user, whose password is asked for or comes on standard input
    Add {
        name: String,
        #[command(flatten)]
        rights: Grants,
    },
    /// Replaces a user's password, which is given likewise
    Password { name: String },
    /// Replaces all of a user's rights
    Rights {
        name: String,
        #[command(flatten)]
        rights: Grants,
    },
    /// Removes a user
    Remove { name: String },
    /// Shows the users and their rights
    List,
}

#[derive(clap::Args)]
struct Grants {
    /// Databases to load rows into, or '*' for all
    #[arg(long, value_name = "DB", value_delimiter = ',')]
    write: Vec<String>,
    /// Databases to do anything in, or '*' for the whole node
    #[arg(long, value_name = "DB", value_delimiter = ',')]
    admin: Vec<String>,
}

impl From<Grants> for Rights {
    fn from(Grants { write, admin }: Grants) -> Self {
        Self { write: write.into_iter().collect(), admin: admin.into_iter().collect() }
    }
}

pub fn run(Arguments { action, users }: Arguments) -> anyhow::Result<()> {
    let path = &users.context("name the file with --users FILE")?;
    match action {
        Action::List => return list(&UsersFile::read(path)?),
        Action::Add { name, rights } => {
            let password = password::ask()?;
            UsersFile::edit(path, |users| users.add(&name, &password, rights.into()))
        }
        Action::Password { name } => {
            let password = password::ask()?;
            UsersFile::edit(path, |users| users.set_password(&name, &password))
        }
        Action::Rights { name, rights } => {
            UsersFile::edit(path, |users| users.set_rights(&name, rights.into()))
        }
        Action::Remove { name } => UsersFile::edit(path, |users| users.remove(&name)),
    }?;
    say("OK. A running node reads the file again at SIGHUP.")
}

fn list(file: &UsersFile) -> anyhow::Result<()> {
    let row = |(name, Rights { write, admin }): (&str, &Rights)| {
        let [write, admin] =
            [write, admin].map(|all| Vec::from_iter(all.iter().cloned()).join(","));
        vec![name.to_owned(), write, admin]
    };
    grid::print(&["User", "Write", "Admin"], &file.users().map(row).collect::<Vec<_>>())
}
