// SPDX-License-Identifier: GPL-2.0

//! The work item that runs the consumer's code for an id, and in the end drops it.

use kernel::{
    prelude::*,
    sync::Arc,
    workqueue::WorkItem, //
};

use super::{
    inner::{
        Event,
        Handler,
        IdInner,
        OpenId,
        DISPATCH, //
    },
    mailbox::Role,
    state::Input,
    vacating, //
};
use crate::sys::{
    callback::{
        self,
        Source, //
    },
    unload::Consumer,
};

impl WorkItem<DISPATCH> for IdInner {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        callback::run(Source::Event, || {
            while this.deliver().is_some() {}
            let held = this.mailbox.lock().release();
            if let Some((handler, hooks)) = held {
                drop(handler);
                vacating::remove(&this);
                this.unlist();
                this.ended.complete_all();
                drop(hooks);
            }
        });
    }
}

impl IdInner {
    /// Gives the id its handler, whose code is in the module that instantiates this. Sleeps.
    pub(in crate::cm) fn install<H: Handler + 'static>(
        self: &Arc<Self>,
        handler: H,
        role: Role<OpenId>,
    ) -> Result {
        let handler: KBox<dyn Handler> = KBox::new(handler, GFP_KERNEL)?;
        self.hook(Consumer::of::<H>())?;
        let mut new = Some((handler, role));
        if !self.update(|mailbox| mailbox.install(&mut new)) {
            return Err(self.reason().into());
        }
        Ok(())
    }

    /// Delivers one event, if there is one.
    fn deliver(self: &Arc<Self>) -> Option<()> {
        let (event, handler) = self.mailbox.lock().next_event()?;
        let routed = matches!(event, Event::Routed);
        let closing = matches!(event, Event::Closing(_));
        if let Some(mut handler) = handler {
            handler.deliver(self, event);
            // The callback for a route may have installed the next handler.
            if !routed {
                self.mailbox.lock().put_back(handler);
            }
        }
        if closing {
            self.step(Input::Told);
        }
        Some(())
    }
}
