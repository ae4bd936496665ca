//! The interactive view: state, a pure update from an action, and a draw function.
//!
//! Only this file and `terminal` touch the terminal, so the rest is tested without one.

mod app;
mod draw;
mod keys;
mod terminal;
#[cfg(test)]
mod tests;
mod tree_pane;

use std::io;
use std::ops::ControlFlow;

use app::App;
use crossterm::event::Event;
use keys::Action;
use terminal::{Input, Screen};

use crate::profile::Profile;
use crate::views::Query;

/// Whether the terminal can show a full-screen view.
pub fn is_supported() -> bool {
    std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Shows the profile until the user quits.
pub fn run(profile: &Profile, query: Query) -> io::Result<()> {
    let mut app = App::new(profile, query);
    let mut screen = Screen::open()?;
    loop {
        screen.draw(|frame| draw::draw(&mut app, frame))?;
        // Keys that arrive during a slow redraw are all applied before the next.
        for input in screen.inputs() {
            let action = match input {
                Input::Event(event) => match event? {
                    Event::Key(key) => keys::action(key),
                    _ => None,
                },
                Input::Signal(signal) => {
                    screen.obey(signal)?;
                    None
                }
            };
            match action {
                Some(Action::Suspend) => screen.obey(libc::SIGTSTP)?,
                Some(action) if app.update(action) == ControlFlow::Break(()) => return Ok(()),
                _ => {}
            }
        }
    }
}
