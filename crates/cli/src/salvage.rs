//! `millrace salvage`.

use millrace_node::Losses;

use crate::grid::say;
use crate::serve::Home;

pub fn run(home: &Home) -> anyhow::Result<()> {
    let Losses { damage, transactions } = millrace_node::salvage(&home.config()?)?;
    if damage.is_empty() {
        return say("The log is whole, and nothing was changed.");
    }
    damage.iter().try_for_each(|fault| say(format_args!("Given up: {fault}")))?;
    say(format_args!(
        "Undecided transactions given up: {transactions}\n\
         The node can start. Any write there that was not visible yet is lost, and so are its labels."
    ))
}
