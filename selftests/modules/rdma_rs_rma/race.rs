// SPDX-License-Identifier: GPL-2.0

//! Random calls from several tasks on one connection, whose parts are closed under them.

use crate::*;

const LEN: usize = 3 * PAGE_SIZE;

/// `a` reaches for the memory of `b`, which receives through `srq`.
#[pin_data]
struct Scene {
    a: End,
    b: End,
    srq: Srq<Logger>,
    /// It lasts as long as the scene.
    lasting: Exposure<Logger>,
    #[pin]
    exposures: Mutex<KVec<Exposure<Logger>>>,
}

impl Scene {
    fn new(rig: &Rig, context: PollContext) -> Result<Arc<Self>> {
        let domain = rig.domain(4)?;
        let srq = Srq::new(&domain.pd, 16, 1, rig.logger(&domain.log)?)?;
        for _ in 0..12 {
            srq.post_recv(rig.job(8, 0)?.lent())?;
        }
        let plan = Plan { context, ..USUAL };
        let (a, b) = rig.connect(
            plan,
            Plan {
                domain: Some(&domain),
                srq: Some(&srq),
                ..plan
            },
        )?;
        for _ in 0..12 {
            a.recv(rig.job(8, 0)?)?;
        }
        let lasting = b.expose(rig.job(0, LEN)?, Access::ReadWrite, 0..LEN)?;
        let this = pin_init!(Self { a, b, srq, lasting, exposures <- new_mutex!(KVec::new()) });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Makes the call `number`, and returns whether it was accepted.
    fn call(&self, rig: &Rig, number: u32) -> Result<bool> {
        let (a, b, pool) = (&self.a, &self.b, &self.b.domain.pool);
        let latest = self.exposures.lock().last().map(Exposure::remote);
        // Beneath the adapter is rxe, on which an invalidation does not wait for a copy.
        let target = latest.filter(|_| rig.kind != Kind::Dma && number % 7 == 0);
        let target = target.unwrap_or(self.lasting.remote());
        let exposure = || self.exposures.lock().pop();
        let taken = |posted| refusal::<()>(posted).is_none();
        Ok(match number % 200 {
            0..12 => taken(pool.post_command(
                &b.qp,
                number % 4,
                rig.job(8, LEN)?.lent(),
                commands::offer,
            )),
            12..18 => pool.answer(&b.qp, number % 4, || ()).is_ok(),
            18..22 => taken(a.recv(rig.job(8, 0)?)),
            22..50 => {
                match pool.expose(&b.qp, rig.job(0, LEN)?.lent(), Access::ReadWrite, Job::all) {
                    Ok(exposure) => self.exposures.lock().push(exposure, GFP_KERNEL).is_ok(),
                    refused => refusal(refused).is_none(),
                }
            }
            50..80 => exposure().map(|it| it.invalidate(&b.qp)).is_some(),
            80..90 => exposure().is_some(),
            90..95 => taken(a.read(rig.job(0, 8)?.prepared(&rig.device)?, target)),
            95..110 => taken(a.read(rig.job(0, LEN)?, target)),
            110..115 => {
                let job = SendRequest::new(rig.job(8, 8)?.prepared(&rig.device)?.lent());
                taken(a.qp.post_write_and_send(job.unsignalled(), target, Job::data_and_head))
            }
            115..130 => taken(a.write(rig.job(0, LEN)?, target)),
            130..140 => {
                taken(a.qp.post_write_and_send(rig.job(0, LEN)?.lent(), target, |it, _| it.all()))
            }
            140..150 => taken(a.send(rig.job(8, 0)?, SendRequest::unsignalled)),
            150..155 => match latest {
                Some(remote) => taken(a.send(rig.job(8, 0)?, |it| it.invalidate(remote.key))),
                None => false,
            },
            155..185 => taken(self.srq.post_recv(rig.job(8, 0)?.lent())),
            185..189 => self.srq.arm(12).is_ok(),
            189..193 => a.qp.wait_for_room(8, 4, Delta::from_millis(5)).is_ok(),
            193..196 => {
                let cq = rig.cq(17)?;
                let init = QpInit::new(&b.domain.pd, &cq).regions(pool).srq(&self.srq);
                Qp::new(QpType::Rc, &init, rig.logger(&b.log)?).is_ok()
            }
            end => {
                match end {
                    196 => pool.close(),
                    197 => self.srq.close(),
                    198 if number % 400 == 198 => a.qp.close(),
                    198 => b.qp.disconnect()?,
                    _ => b.connection.close(),
                }
                true
            }
        })
    }
}

#[pin_data]
pub(crate) struct Race {
    #[pin]
    scene: Mutex<Option<Arc<Scene>>>,
    steps: Count,
    rig: Rig,
}

impl Race {
    pub(crate) fn new(rig: Rig) -> Result<Arc<Self>> {
        let this = pin_init!(Self { scene <- new_mutex!(None), steps: Count::new(), rig });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Makes calls until `steps` were accepted. Every 100 calls bring a new scene.
    ///
    /// How many are refused depends on how soon some task closes each scene.
    pub(crate) fn run(&self, seed: u32, steps: u32) -> Result {
        let (mut dice, mut accepted) = (seed, 0);
        while accepted < steps {
            dice = dice.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let mut scene = self.scene.lock();
            if self.steps.up() % 100 == 0 {
                let contexts = [PollContext::Softirq, PollContext::Workqueue];
                *scene = Some(Scene::new(&self.rig, contexts[dice as usize >> 31])?);
            }
            let current = scene.clone().ok_or(ENOENT)?;
            drop(scene);
            accepted += u32::from(current.call(&self.rig, dice >> 8)?);
            fsleep(Delta::from_micros(200));
        }
        Ok(())
    }

    pub(crate) fn finish(&self) -> Result {
        *self.scene.lock() = None;
        self.rig.books.balance()
    }
}
