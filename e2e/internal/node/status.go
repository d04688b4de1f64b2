package node

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// terminationMessageBytes is how much of a failed container's log a kubelet keeps.
const terminationMessageBytes = 2048

// podStatus is the pod's status as a kubelet would report it now.
func podStatus(ctx context.Context, pod *corev1.Pod, containers []*container) corev1.PodStatus {
	status, started := *pod.Status.DeepCopy(), containers[0].started
	status.Phase, status.StartTime, status.ContainerStatuses = corev1.PodSucceeded, &started, nil
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: started}
	for i, c := range containers {
		wasReady := i < len(pod.Status.ContainerStatuses) && pod.Status.ContainerStatuses[i].Ready
		state := c.status(ctx, pod.Spec.Containers[i], wasReady)
		status.ContainerStatuses = append(status.ContainerStatuses, state)
		if !state.Ready {
			ready.Status = corev1.ConditionFalse
		}
		switch end := state.State.Terminated; {
		case end == nil:
			status.Phase = corev1.PodRunning
		case end.ExitCode != 0 && status.Phase != corev1.PodRunning:
			status.Phase = corev1.PodFailed
		}
	}
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady }
	status.Conditions = append(slices.DeleteFunc(status.Conditions, isReady), ready)
	return status
}

func (c *container) status(ctx context.Context, spec corev1.Container, wasReady bool) corev1.ContainerStatus {
	state := corev1.ContainerStatus{Name: spec.Name, Image: spec.Image}
	if !c.hasExited() {
		state.State.Running = &corev1.ContainerStateRunning{StartedAt: c.started}
		state.Ready = wasReady || (passes(ctx, spec.LivenessProbe) && passes(ctx, spec.ReadinessProbe))
		return state
	}
	end := &corev1.ContainerStateTerminated{
		ExitCode: c.exitCode, Reason: "Completed", StartedAt: c.started, FinishedAt: c.finished,
	}
	if c.exitCode != 0 {
		end.Reason = "Error"
		if logs := c.logs(); spec.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
			end.Message = strings.ToValidUTF8(logs[max(0, len(logs)-terminationMessageBytes):], "")
		}
	}
	state.State.Terminated = end
	return state
}

// passes runs an HTTP probe. Pods share the host's network, so it asks on loopback.
func passes(ctx context.Context, probe *corev1.Probe) bool {
	if probe == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(probe.TimeoutSeconds)*time.Second)
	defer cancel()
	address := fmt.Sprintf("http://127.0.0.1:%s%s", &probe.HTTPGet.Port, probe.HTTPGet.Path)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}
