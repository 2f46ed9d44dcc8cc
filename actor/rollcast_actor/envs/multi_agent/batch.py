"""Steps multi-agent envs one after another, and follows each agent through its episode."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence

from rollcast_actor.envs.batch import NO_SLOT, EnvBatch, EnvEpisode, Steps
from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.envs.multi_agent.critic_inputs import CriticInputs
from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.multi_agent.env_state import EnvState
from rollcast_actor.envs.multi_agent.games import Matchmaker
from rollcast_actor.envs.multi_agent.group import AgentEpisode, GroupAllocator, MultiAgentGroup
from rollcast_actor.envs.multi_agent.policy_mapper import PolicyMapper
from rollcast_actor.envs.seeding import GlobalRandom
from rollcast_actor.envs.spaces import read_reward
from rollcast_actor.envs.wrappers import batch_wrappers, transform_reward
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.limits import MAX_UNPLAYED
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED, Episodes
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError, UsageError

# After this many steps in which no agent had to act, the actor gets to read its stream again.
_MAX_IDLE_STEPS = 100
# An env that does not list its agents is no game if a second team has not come by this many steps.
_MAX_STEPS_ALONE = 10_000


class MultiAgentEnvBatch(EnvBatch):
    """Steps multi-agent envs. One that is done spends a step on its reset, as any env does.

    With `restarts`, an env that raises is replaced by `rebuild`, and the others go on.
    """

    multi_agent = True
    groups: list[MultiAgentGroup]

    def __init__(
        self,
        envs: Sequence[MultiAgentEnv],
        spec: EnvSpec,
        curriculum: CurrentLesson | None = None,
        restarts: RestartPolicy | None = None,
        rebuild: Callable[[MultiAgentEnv], MultiAgentEnv] | None = None,
    ) -> None:
        self.name, self.count, self.metadata = spec.id, len(envs), envs[0].metadata
        self.envs: list[MultiAgentEnv] = list(envs)
        self.mapper = PolicyMapper(spec)
        self._critic = CriticInputs(spec, self.mapper)
        self._allocator = GroupAllocator(spec, self.mapper, len(envs), self._critic.leaves)
        self.groups = self._allocator.groups
        self._players = GroupAllocator(spec, self.mapper, len(envs))
        """It has the groups of the agents that a game gives to a `Player`."""
        self._matchmaker: Matchmaker | None = None
        self._steps_alone = 0
        self._states = [EnvState(index) for index in range(len(envs))]
        self._max_steps = spec.max_episode_steps
        self._wrappers = batch_wrappers(spec, "has several agents")
        self._curriculum = curriculum or CurrentLesson()
        self._restarts = restarts
        self._rebuild = rebuild
        self._rng = random.Random()
        self._global_random = GlobalRandom()
        self._env_episodes: dict[int, EnvEpisode] = {}
        self._unplayed: dict[str, deque[tuple[float, int | None]]] = defaultdict(
            lambda: deque(maxlen=MAX_UNPLAYED)
        )
        """The return and lesson of each agent that never had a turn, by agent type."""

    def reset_groups(self, first_seed: int) -> Steps:
        self._rng.seed(first_seed)
        self._global_random.seed(first_seed)
        self._env_episodes.clear()
        self._unplayed.clear()
        for state in self._states:
            state.abandon()
        self._take_steps()
        for state in self._states:
            self._advance(state, first_seed + state.index)
        return self._take_steps() or (self.step_groups({}) if self._caller_acts else {})

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        self._global_random.use()
        for index, action in actions.items():
            self.groups[index].set_actions(action)
        for _ in range(_MAX_IDLE_STEPS):
            for state in self._states if self.envs[0].concurrent else ():
                if not (state.deferred or state.done):
                    self._with_current_lesson(state).start_step(state.actions)
            for state in self._states:
                self._advance(state, None)
            if (steps := self._take_steps()) or not self._caller_acts:
                return steps
        return {}

    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        for group in self.groups:
            group.episodes.take()
        for state in self._states:
            if state.length >= max_steps:
                self._env_episodes.setdefault(state.index, state.summarize())
        episodes, self._env_episodes = self._env_episodes, {}
        return list(episodes.values())

    def episode_length(self, env: int) -> int:
        state = self._states[env]
        return 0 if state.done or state.first_episodes == set() else state.length

    def env_of(self, group: int, slot: int) -> int:
        """Returns the env in which the episode that last ended in a group's slot was played."""
        ended = self.groups[group].episodes.previous[slot]
        return next(state.index for state in self._states if state.actions is ended.env_actions)

    def check_policies(self, names: Collection[str]) -> None:
        self.mapper.check_policies(self.envs[0], names)

    def agent_types(self) -> set[str] | None:
        env = self.envs[0]
        types = {self.mapper.agent_type(env, agent) for agent in env.possible_agents()}
        return types if env.agents_are_known else None

    def seats(self) -> list[str]:
        seats, patient = self.mapper.teams.seats(self.envs[0]), self._steps_alone < _MAX_STEPS_ALONE
        if len(seats) < 2 and (self.envs[0].agents_are_known or not patient):
            raise UsageError(
                f"A game needs two teams, and {self.name} has only {', '.join(seats)}. Name them, "
                "as in self_play: {teams: {red: [red_*], blue: [blue_*]}}."
            )
        return seats

    def set_matchmaker(self, matchmaker: Matchmaker) -> None:
        self._matchmaker = matchmaker

    def stack_frames(self, frames: int) -> None:
        self._allocator.stacked_frames = self._players.stacked_frames = frames

    @property
    def _caller_acts(self) -> bool:
        """False in a match, where players act for all agents."""
        return not (self._matchmaker and self._matchmaker.own)

    def _take_steps(self) -> Steps:
        HEARTBEAT.env = None
        HEARTBEAT.beats += 1
        for group in self._players.groups:
            group.play()
        steps = {i: step for i, group in enumerate(self.groups) if (step := group.take_step())}
        # An episode can reach the learner only beside a step of its policy.
        for index in steps if self._unplayed else ():
            group = self.groups[index]
            for total, lesson in self._unplayed.pop(group.agent_type, ()):
                lessons = [] if lesson is None else [lesson]
                group.episodes.extend(Episodes([total], [0], [NO_SLOT], lessons=lessons))
        return steps

    def _advance(self, state: EnvState, seed: int | None) -> None:
        """Steps or resets one env, and writes its agents' rows."""
        HEARTBEAT.env = state.index
        steps, state.deferred = state.deferred, []
        if not steps:
            try:
                steps = self._reset_env(state, seed) if state.done else self._step_env(state)
            except (BadValueError, UsageError):
                raise
            except Exception as error:
                steps = self._restart_env(state, error)
        env = self.envs[state.index]
        for number, step in enumerate(steps):
            if not self._add_agent_step(state, env, step):
                state.deferred = steps[number:]
                return
        if env.endless and state.agents and (state.first_episodes is None or state.first_episodes):
            state.add_first_episodes()
        if env.done or state.length == self._max_steps:
            self._end_env_episode(state)

    def _reset_env(self, state: EnvState, seed: int | None) -> list[AgentStep]:
        env, lesson = self._with_current_lesson(state), state.lesson
        state.done, state.length, state.scores, state.first_episodes = False, 0, {}, None
        state.revision = lesson.revision if lesson else None
        steps = env.reset(seed, lesson.draw(self._rng) if lesson else None)
        self._begin_game(state, seed)
        return self._critic.annotate(env, state.members, steps)

    def _begin_game(self, state: EnvState, seed: int | None) -> None:
        if self._matchmaker and (seats := self.mapper.teams.seats(self.envs[state.index])):
            state.game = self._matchmaker.new_game(seats, seed)

    def _step_env(self, state: EnvState) -> list[AgentStep]:
        env, actions = self._with_current_lesson(state), state.actions.copy()
        state.actions.clear()
        state.length += 1
        if state.members:
            self._critic.note_actions(state.members, actions)
        steps = env.step(actions)
        if self._matchmaker and len(self.mapper.teams.seen) < 2:
            self._steps_alone += 1
            self.seats()
        # In an endless env, agents whose episodes begin together are taken to play each other.
        if env.endless and (not state.game or state.game.has_both_sides):
            self._begin_game(state, None)
        if env.endless and state.lesson:
            state.revision = state.lesson.revision
        if state.length == self._max_steps:
            steps += env.observe_waiting()
            for step in steps:
                if step.observation is not None:
                    step.ending = step.ending or TRUNCATED
        return self._critic.annotate(env, state.members, steps)

    def _restart_env(self, state: EnvState, error: Exception) -> list[AgentStep]:
        if not (self._restarts and (rebuild := self._rebuild)):
            raise error

        def restart() -> list[AgentStep]:
            state.abandon()
            self.envs[state.index], state.lesson = rebuild(self.envs[state.index]), None
            return self._reset_env(state, self._rng.getrandbits(31))

        return self._restarts.retry((self, state.index), self.name, error, restart)

    def _with_current_lesson(self, state: EnvState) -> MultiAgentEnv:
        env, lesson = self.envs[state.index], self._curriculum.lesson
        if lesson is not state.lesson:
            state.lesson = lesson
            if lesson:
                env.set_lesson(lesson)
        return env

    def _add_agent_step(self, state: EnvState, env: MultiAgentEnv, step: AgentStep) -> bool:
        """Returns False if the agent's row has to wait for the next step of the batch."""
        observed, ending = step.observation is not None, step.ending
        if (episode := state.agents.get(step.agent)) is None:
            if observed and not ending:
                return self._begin_agent_episode(state, env, step)
            if not (env.endless or step.agent in state.finished):
                early = state.early_rewards.get(step.agent, 0.0)
                state.early_rewards[step.agent] = early + read_reward(step.reward)
                if ending:
                    self._end_unplayed(state, step.agent)
            return True
        if episode.group.has_row(episode) and (observed or ending):
            return False
        reward = read_reward(step.reward)
        episode.total_reward += reward
        episode.pending_reward += reward if step.trained_reward is None else step.trained_reward
        # A truncation without an observation has nothing to bootstrap from, so it gets no row.
        if observed or ending == TERMINATED:
            reward = transform_reward(episode.pending_reward, self._wrappers)
            episode.group.write_row(episode, step, ending or MID, reward)
        if ending:
            state.actions.pop(step.agent, None)
            episode.info = step.info or episode.info
            self._end_agent_episode(state, episode)
        return True

    def _begin_agent_episode(self, state: EnvState, env: MultiAgentEnv, step: AgentStep) -> bool:
        game = state.game
        team = self.mapper.teams.of(env, step.agent) if game else ""
        allocator = self._players if game and game.player(team) else self._allocator
        if (group := allocator.find_group(env, step)) is None:
            return False
        agent, revision = step.agent, state.revision if step.lesson is None else step.lesson
        episode = state.agents[agent] = group.begin_episode(agent, env.env, state.actions, revision)
        state.finished.discard(agent)
        if game:
            episode.game, episode.team = game, team
            game.join(team, agent)
        if agent in state.early_rewards:
            # No action of the agent's earned this, so it is in the return but is not trained on.
            episode.total_reward = state.early_rewards.pop(agent) + read_reward(step.reward)
        group.write_row(episode, step, FIRST, 0)
        return True

    def _end_unplayed(self, state: EnvState, agent: Agent) -> None:
        """Counts the return of an agent that never had a turn, as when its opponent folds first."""
        state.mark_finished(agent)
        total, env, team = state.early_rewards.pop(agent, 0.0), self.envs[state.index], ""
        if game := state.game:
            game.join(team := self.mapper.teams.of(env, agent), agent)
            game.leave(team, agent, total)
        if not total:
            return
        agent_type = self.mapper.agent_type(env, agent)
        if not game or game.is_scored(team):
            state.add_score(agent_type, total)
        if not (game and game.player(team)):
            self._unplayed[agent_type].append((total, state.revision))

    def _end_agent_episode(self, state: EnvState, episode: AgentEpisode) -> None:
        agent_type, first_episodes = episode.group.agent_type, state.first_episodes
        del state.agents[episode.agent]
        episode.group.end_episode(episode, report=episode.length > 0 and not episode.player)
        state.mark_finished(episode.agent)
        if game := episode.game:
            game.leave(episode.team, episode.agent, episode.total_reward)
            if self.envs[state.index].endless and game.has_both_sides and not game.playing:
                game.on_end(game)
        if episode.total_reward and not (episode.length or episode.player):
            self._unplayed[agent_type].append((episode.total_reward, episode.lesson))
        if self._restarts:
            self._restarts.clear()
        if episode.is_scored and (first_episodes is None or episode in first_episodes):
            state.add_score(agent_type, episode.total_reward)
        if first_episodes and episode in first_episodes:
            first_episodes.remove(episode)
            if not first_episodes:
                self._env_episodes[state.index] = state.summarize()

    def _end_env_episode(self, state: EnvState) -> None:
        for episode in list(state.agents.values()):
            self._end_agent_episode(state, episode)
        for agent in list(state.early_rewards):
            self._end_unplayed(state, agent)
        self._env_episodes[state.index] = state.summarize()
        if state.game and not self.envs[state.index].endless:
            state.game.on_end(state.game)
        state.abandon()
