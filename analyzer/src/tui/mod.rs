//! The interactive view: state, a pure update from an action, and a draw function.
//!
//! Only this file and `terminal` touch the terminal, so the rest is tested without one.

mod app;
mod detail;
mod draw;
mod keys;
mod prompt;
mod search;
mod syntax;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline_pane;
mod tree_pane;
mod update;

use std::{env, io};

use app::App;
use terminal::{Input, Screen};
use update::Next;

use crate::profile::Profile;
use crate::sources::Sources;
use crate::views::Query;

/// Whether the terminal can show a full-screen view.
pub fn is_supported() -> bool {
    env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Shows the profile until the user quits.
pub fn run(profile: &Profile, sources: &Sources, query: Query) -> io::Result<()> {
    let mut app = App::new(profile, sources, query);
    app.in_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut screen = Screen::open()?;
    let painter = syntax::start(screen.sender())?;
    loop {
        screen.draw(|frame| draw::draw(&mut app, frame))?;
        app.syntax.take_requests().for_each(|request| _ = painter.send(request));
        // Keys that arrive during a slow redraw are all applied before the next.
        for input in screen.inputs() {
            match input {
                Input::Event(event) => match app.handle(&event?) {
                    Next::Continue => {}
                    Next::Suspend => screen.suspend()?,
                    Next::Quit => return Ok(()),
                },
                Input::Stop => screen.suspend()?,
                Input::Painted(block) => app.syntax.add(block),
            }
        }
    }
}
