package node

import (
	"os"
	"os/exec"
	"syscall"
)

// confine has cmd run inside root, as a user without privileges. It comes after proc.Group.
func confine(cmd *exec.Cmd, root string, uid, gid int) error {
	cmd.Dir = "/"
	cmd.SysProcAttr.Chroot = root
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getgid(), Size: 1}}
	return nil
}
