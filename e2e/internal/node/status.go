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

// status is the pod's status as a kubelet would report it now.
func (c *container) status(ctx context.Context, pod *corev1.Pod) corev1.PodStatus {
	spec, status := pod.Spec.Containers[0], *pod.Status.DeepCopy()
	state := corev1.ContainerStatus{Name: spec.Name, Image: spec.Image}
	if c.hasExited() {
		status.Phase = corev1.PodSucceeded
		end := &corev1.ContainerStateTerminated{ExitCode: c.exitCode, Reason: "Completed", StartedAt: c.started, FinishedAt: c.finished}
		if c.exitCode != 0 {
			status.Phase, end.Reason = corev1.PodFailed, "Error"
			if logs := c.logs(); spec.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
				end.Message = strings.ToValidUTF8(logs[max(0, len(logs)-terminationMessageBytes):], "")
			}
		}
		state.State.Terminated = end
	} else {
		status.Phase = corev1.PodRunning
		state.State.Running = &corev1.ContainerStateRunning{StartedAt: c.started}
		wasReady := len(status.ContainerStatuses) > 0 && status.ContainerStatuses[0].Ready
		state.Ready = wasReady || (passes(ctx, spec.LivenessProbe) && passes(ctx, spec.ReadinessProbe))
	}

	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: c.started}
	if state.Ready {
		ready.Status = corev1.ConditionTrue
	}
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	status.Conditions = append(status.Conditions, ready)
	status.StartTime, status.ContainerStatuses = &c.started, []corev1.ContainerStatus{state}
	return status
}

// passes runs an HTTP probe. Pods share the host's network, so it asks on loopback.
func passes(ctx context.Context, probe *corev1.Probe) bool {
	if probe == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(probe.TimeoutSeconds)*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%s%s", &probe.HTTPGet.Port, probe.HTTPGet.Path), nil)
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
